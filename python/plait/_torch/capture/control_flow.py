"""Captures torch.cond and scan as calls, for Plait's own."""

from dataclasses import dataclass
from typing import Any

import torch

from plait._torch import internals
from plait._torch.capture.regions import call_region, new_inputs, with_shape
from plait._torch.ir.nodes import Node, Region
from plait._torch.ir.trees import tensors_in
from plait._torch.tracing.recorder import Recorder, checked


@dataclass(eq=False, repr=False)
class Cond(Region):
    """Takes the predicate. Its results are those of the true branch, then those of the other."""


@dataclass(eq=False, repr=False)
class Scan(Region):
    """Its arguments, inputs and results each begin with the carries."""

    num_carries: int = 0


def _are_alike(a: list[Node], b: list[Node]) -> bool:
    return len(a) == len(b) and all(
        x.type.dtype == y.type.dtype and x.type.has_shape_of(y.type)
        for x, y in zip(a, b, strict=True)
    )


def _leaves(tree: Any) -> list[Any]:
    return [x for x in internals.flatten(tree)[0] if isinstance(x, torch.Tensor)]


def _with_leaves(tree: Any, tensors: list[Any]) -> Any:
    remaining = iter(tensors)
    return internals.map_only(torch.Tensor, lambda _: next(remaining), tree)


def _skeleton(tree: Any) -> Any:
    return internals.flatten(internals.map_only(torch.Tensor, lambda _: torch.Tensor, tree))


class ControlFlow:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def _body(self, fn: Any, args: Any) -> tuple[Any, list[Node]]:
        """Its assertions hold only where it runs."""
        with self._recorder.region() as checks:
            result = fn(*args)
            if len(tensors_in(result)) != len(_leaves(result)):
                raise self._recorder.fail("a branch or a step must return tensors in plain trees.")
            return result, [checked(self._recorder.value_of(x), checks) for x in _leaves(result)]

    def cond(self, predicate: Any, if_true: Any, if_false: Any, operands: Any) -> Any:
        recorder = self._recorder
        if not isinstance(predicate, torch.Tensor):  # a comparison of sizes
            return (if_true if predicate else if_false)(*operands)
        condition = recorder.value_of(predicate.reshape(()) != 0)
        region = Cond()
        result, nodes = self._body(if_true, operands)
        other_result, other_nodes = self._body(if_false, operands)
        if _skeleton(result) != _skeleton(other_result) or not _are_alike(nodes, other_nodes):
            raise recorder.fail(
                "the branches of torch.cond must return the same tree, types and shapes."
            )
        region.results = nodes + other_nodes
        types = [x.type for x in nodes]
        outputs = call_region(recorder, region, [condition], types, stays_a_node=True)
        return _with_leaves(result, outputs)

    def scan(self, step: Any, initial: Any, sequences: Any, shared: Any) -> Any:
        recorder, count = self._recorder, len(initial)
        operands = [recorder.value_of(x) for x in (*initial, *sequences)]
        length = operands[count].type.shape[0]
        region = Scan(num_carries=count)
        types = [x.type for x in operands[:count]]
        types += [with_shape(x.type, x.type.shape[1:]) for x in operands[count:]]
        with recorder.region():
            region.inputs, inputs = new_inputs(recorder, types, "an argument of a scan's step.")
            for node in region.inputs:  # A carry may come to require it in a later step.
                node.requires_grad = node.has_gradient
            result, region.results = self._body(step, [*inputs, *shared])
        is_pair = isinstance(result, tuple | list) and len(result) == 2
        if not (
            is_pair
            and internals.is_carry_of(step, result[0])
            and _are_alike(region.results[:count], operands[:count])
        ):
            raise recorder.fail(
                "a scan's step must return (carry, y), with a carry like the initial one."
            )
        types = [x.type for x in region.results[:count]]
        types += [with_shape(x.type, (length, *x.type.shape)) for x in region.results[count:]]
        outputs = call_region(recorder, region, operands, types, stays_a_node=True)
        return _with_leaves(result, outputs)
