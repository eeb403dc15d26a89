"""Finds an autograd.Function that writes into an argument.

Dynamo drops its `mark_dirty`, so in the graph the argument keeps its old history, and would get a
wrong gradient.
"""

from typing import Any

import torch

from plait._torch import internals


def _writes_an_input(forward: Any) -> bool:
    examples = (x.meta.get("example_value") for x in forward.graph.find_nodes(op="placeholder"))
    tensors = [x for x in examples if isinstance(x, torch.Tensor) and x.requires_grad]
    written = {internals.storage_id(x) for x in tensors if internals.count_writes(x)}
    # An earlier op may have been the writer. If this function was, a result shows that memory.
    results = (x.meta.get("example_value") for x in forward.graph.nodes if x.op.startswith("call_"))
    return any(isinstance(y, torch.Tensor) and internals.storage_id(y) in written for y in results)


def may_mark_dirty(module: Any) -> bool:
    return any(
        _writes_an_input(getattr(part, node.args[0].target))
        for part in module.modules()
        if isinstance(part, torch.fx.GraphModule)
        for node in part.graph.nodes
        if getattr(node.target, "__name__", "") == "autograd_function_apply"
    )
