"""Captures `register_hook` as an identity whose backward pass is the hook."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from plait._error import Error
from plait._torch.capture.equivalence import are_the_same
from plait._torch.capture.functions import CustomFunction
from plait._torch.capture.regions import call_region
from plait._torch.ir.nodes import Node, Site, Special
from plait._torch.tracing.recorder import Recorder, checked

_USE_FUNCTION = "Use an autograd.Function."


@dataclass(eq=False, repr=False)
class Hook(CustomFunction):
    pass


def before_hook(node: Node) -> Node | None:
    is_hooked = node.op is Special.ITEM and isinstance(node.args[0].op, Hook)
    return node.args[0].args[0] if is_hooked else None


class _Handle:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def remove(self, *_: object) -> NoReturn:
        raise self._recorder.fail(f"removing a gradient hook cannot be captured.\n{_USE_FUNCTION}")

    __enter__ = __exit__ = remove


class Hooks:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._registered: list[tuple[Callable[[Any], Any], Node, Node, Site]] = []

    def register(self, tensor: Any, hook: Callable[[Any], Any]) -> _Handle:
        recorder = self._recorder
        variable = recorder.variable_of(tensor)
        old = variable.read()
        is_old = variable.input or old.op is Special.KEEP_GRADIENT or old.site.names_type
        is_used = old.is_read or old.hides_readers or before_hook(old)
        if is_old or is_used or recorder.functionalizer.depth:
            raise recorder.fail(
                "a gradient hook can be captured only as the first use of a tensor that the "
                f"function has computed, outside transforms, branches and loops.\n{_USE_FUNCTION}"
            )
        region = Hook(name="a gradient hook")
        x, y, cotangent = (Node(Special.INPUT, (), old.type, Site()) for _ in range(3))
        gradient = self._traced(hook, cotangent)
        region.inputs, region.results, region.saved_results = [x], [x], [y]
        region.cotangents, region.gradients = [cotangent], {None: [gradient]}
        with torch.enable_grad():
            (hooked,) = call_region(recorder, region, [old], [old.type], stays_a_node=True)
        variable.value = recorder.value_of(hooked)
        variable.value.is_leaf = old.is_leaf
        self._registered.append((hook, cotangent, gradient, recorder.site()))
        return _Handle(recorder)

    def _traced(self, hook: Callable[[Any], Any], cotangent: Node) -> Node:
        recorder = self._recorder
        with recorder.region() as checks, torch.enable_grad():
            result = hook(recorder.tensor_for(cotangent, "the gradient that a hook is given."))
            if not isinstance(result, torch.Tensor):
                raise recorder.fail(
                    "a gradient hook that returns no tensor cannot be captured.\n"
                    "Use torch.autograd.grad or retain_grad() to see a gradient."
                )
            return checked(recorder.value_of(result), checks)

    def check(self) -> None:
        """When PyTorch would run the hooks, their variables may have other values."""
        for hook, cotangent, gradient, site in self._registered:
            if not are_the_same(gradient, self._traced(hook, cotangent)):
                raise Error(
                    f"{site}: from_torch: this gradient hook reads something that changes after "
                    "it is registered.\nBind the value, as in `lambda g, scale=scale: g * scale`."
                )
