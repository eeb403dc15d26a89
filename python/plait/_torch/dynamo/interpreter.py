"""Runs a graph of Dynamo's inside a capture."""

import re
from typing import Any

import torch

from plait._torch.tracing.call_sites import is_library
from plait._torch.tracing.recorder import Recorder


def line_of(node: Any) -> tuple[str, int]:
    """The user's innermost one, or else PyTorch's."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    file, line = ([x for x in frames if not is_library(x[0])] or frames or [("<compiled>", 1)])[-1]
    return file, int(line)


class Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    """An op's scope is the name of the outermost graph's node, which a refusal so points to."""

    def __init__(self, module: Any, recorder: Recorder, scope: str = "") -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.running = ""  # the name of the node, until it has run
        self._recorder = recorder
        self._scope = scope

    def run_node(self, node: Any) -> Any:
        self.running = self._scope or node.name
        self._recorder.origin = (*line_of(node), self.running)
        result = super().run_node(node)
        self._recorder.catch_up()
        self.running = ""
        return result

    def call_method(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target == "item" and not isinstance(args[0], torch.Tensor):
            return args[0]
        return super().call_method(target, args, kwargs)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is torch.ops.higher_order.tag_activation_checkpoint:
            return Interpreter(args[0], self._recorder, self.running).run(*args[1:])
        if str(target) == "prims.fma.default":  # Dynamo's spelling of `addcmul_` and its kin
            return args[0] * args[1] + args[2]
        return super().call_function(target, args, kwargs)
