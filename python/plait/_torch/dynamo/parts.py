"""A graph with ops that Plait lacks runs in parts: those ops in PyTorch, and the rest compiled."""

import itertools
import operator
from collections.abc import Iterable
from typing import Any

import torch

from plait._arrays import dtype_name
from plait._error import Error
from plait._torch import internals
from plait._torch.dynamo import explanation
from plait._torch.dynamo.compiled_call import UnfitInputs
from plait._torch.dynamo.explanation import Fallback
from plait._torch.dynamo.interpreter import line_of
from plait._torch.dynamo.variants import Refused, Variants
from plait._torch.importer import check_pytorch
from plait._torch.ir.pairs import part_dtype
from plait._torch.ir.trees import tensors_in


class CompiledGraph:
    def __init__(self, module: Any, options: dict[str, Any]) -> None:
        self._module, self._options = module, options
        self._calls = [node for node in module.graph.nodes if node.op.startswith("call_")]
        self._variants = Variants(module, options)
        self._in_parts: Any = None
        self._fallbacks: list[Fallback] = []
        if any(internals.is_of_functorch(node.target) for node in self._calls):
            self._in_parts = module
            self._fallbacks = self._all("it is in a graph with a transform of torch.func's")

    def __call__(self, *args: Any) -> Any:
        if self._in_parts is None:
            check_pytorch()
            try:
                result = self._variants(*args)
            except UnfitInputs as error:
                explanation.record(fallbacks=self._all(str(error)))
                return self._module(*args)
            except Refused as refusal:
                self._split(refusal)
            else:
                explanation.record(programs=1)
                return result
        explanation.record(fallbacks=self._fallbacks)
        return self._in_parts(*args)

    def _all(self, reason: str) -> list[Fallback]:
        return [_fallback(node, reason) for node in self._calls if _computes(node)]

    def _split(self, refusal: Refused) -> None:
        """A part may be refused in its turn, and is then split again."""
        reasons = {
            node: reason
            for node in self._calls
            if (reason := refusal.culprits.get(node.name) or _unfit_type(node))
        }
        work = [node for node in self._calls if _computes(node)]
        if not reasons and len(work) < 2:
            reasons = dict.fromkeys(self._calls, refusal.reason)
        left = set(reasons)
        for node in self._calls:
            if _is_mode_switch(node) or (_is_item(node) and node.args[0] in left):
                left.add(node)
        self._fallbacks = [_fallback(*pair) for pair in reasons.items() if _computes(pair[0])]
        # With nothing to blame, the halves are tried.
        middle = None if reasons else self._calls.index(work[len(work) // 2])
        runs = itertools.groupby(
            enumerate(self._calls),
            lambda at: (at[1] in left, middle is not None and at[0] < middle),
        )
        self._in_parts = self._joined([(key[0], [node for _, node in run]) for key, run in runs])

    def _joined(self, runs: list[tuple[bool, list[Any]]]) -> Any:
        placeholders = self._module.graph.find_nodes(op="placeholder")
        # A part learns its named sizes from these.
        sizes = [node for node in placeholders if isinstance(_example(node), torch.SymInt)]
        whole = _Copy(self._module, placeholders)
        for is_left, nodes in runs:
            inside = set(nodes)
            reads = (x for node in nodes for x in node.all_input_nodes if x.op != "get_attr")
            inputs = list(dict.fromkeys([*sizes, *(x for x in reads if x not in inside)]))
            has_work = any(map(_computes, nodes))
            if is_left or not has_work or any(map(_is_list_of_tensors, inputs)):
                whole.add(nodes)
                if has_work and not is_left:
                    reason = "it reads a list of tensors from PyTorch"
                    self._fallbacks += [_fallback(x, reason) for x in nodes if _computes(x)]
                continue
            outputs = [node for node in nodes if not inside.issuperset(node.users)]
            part = _Copy(self._module, inputs)
            part.add(nodes)
            compiled = CompiledGraph(part.returning(tuple(outputs)), self._options)
            whole.add_call(compiled, inputs, outputs)
        return whole.returning(self._module.graph.find_nodes(op="output")[0].args[0])


class _Copy:
    """A new graph, of some of a module's nodes."""

    def __init__(self, module: Any, inputs: Iterable[Any]) -> None:
        self._module, self._graph = module, torch.fx.Graph()
        self._copies = {node: self._graph.placeholder(node.name) for node in inputs}
        for node, copy in self._copies.items():
            copy.meta = node.meta

    def _copy_of(self, node: Any) -> Any:
        if node not in self._copies:  # an attribute, which each graph reads for itself
            self.add([node])
        return self._copies[node]

    def add(self, nodes: Iterable[Any]) -> None:
        for node in nodes:
            self._copies[node] = self._graph.node_copy(node, self._copy_of)

    def add_call(self, compiled: CompiledGraph, inputs: list[Any], outputs: list[Any]) -> None:
        def part(*args: Any) -> Any:
            return compiled(*args)

        call = self._graph.call_function(part, tuple(map(self._copy_of, inputs)))
        for position, node in enumerate(outputs):
            self._copies[node] = self._graph.call_function(operator.getitem, (call, position))

    def returning(self, tree: Any) -> Any:
        self._graph.output(torch.fx.map_arg(tree, self._copy_of))
        return torch.fx.GraphModule(self._module, self._graph)


def _example(node: Any) -> Any:
    return node.meta.get("example_value")


def _is_list_of_tensors(node: Any) -> bool:
    return not isinstance(_example(node), torch.Tensor) and bool(tensors_in(_example(node)))


def _is_item(node: Any) -> bool:
    """Of an op with several results."""
    is_index = node.target is operator.getitem and isinstance(node.args[0], torch.fx.Node)
    return is_index and _is_list_of_tensors(node.args[0])


def _is_mode_switch(node: Any) -> bool:
    """Such as autocast's, whose block may span several parts."""
    return _name_of(node).startswith(("_enter_", "_exit_"))


def _computes(node: Any) -> bool:
    values = [_example(x) for x in (node, *node.all_input_nodes)]
    return not (_is_item(node) or _is_mode_switch(node)) and bool(tensors_in(values))


def _unfit_type(node: Any) -> str:
    for x in tensors_in([_example(each) for each in (node, *node.all_input_nodes)]):
        try:
            dtype_name(part_dtype(x.dtype))
        except Error:
            return f"Plait has no tensors of {x.dtype}"
        if x.layout != torch.strided or x.is_nested:
            return "Plait has only dense tensors"
    return ""


def _name_of(node: Any) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _fallback(node: Any, reason: str) -> Fallback:
    return Fallback(_name_of(node), "{}:{}".format(*line_of(node)), reason)
