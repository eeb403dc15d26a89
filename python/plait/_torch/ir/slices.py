"""Calls whose body is a part of the program that has been traced already.

`torch.autograd.grad` names a function only after it has run. Its nodes are lowered once more as a
graph of their own, which Plait transforms, and `compile` merges the two forward passes.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import torch

from plait._torch.internals import is_op, schema_of
from plait._torch.ir.nodes import Node, Region, Special, Type, in_order

_KEY_TYPE = Type((2,), torch.uint32, torch.device("cpu"))
# A random op draws nothing if one of these arguments is 0 or False.
_SWITCHES_OF_DRAWS = ("dropout", "dropout_p", "train", "training")


@dataclass(eq=False, repr=False)
class Slice(Region):
    interior: dict[Node, None] = field(default_factory=dict)
    frontier: list[Node] = field(default_factory=list)  # what that reads beside the inputs

    def enclose(self, interior: Iterable[Node]) -> None:
        self.interior = dict.fromkeys(interior)
        for node in self.interior:
            if node.key is None and _draws(node):
                node.key = Node(Special.KEY, (), _KEY_TYPE, replace(node.site, autocast=None))
                node.key.serial_number = node.serial_number  # so it is in the same regions
        inside = {*self.interior, *self.inputs}
        operands = (x for node in self.interior for x in node.operands())
        self.frontier = list(dict.fromkeys(x for x in operands if x not in inside))

    def body(self) -> list[Node]:
        return list(self.interior)

    def captured(self) -> list[Node]:
        return [node for node in self.frontier if not node.is_constant]


@dataclass(eq=False, repr=False)
class Checkpoint(Slice):
    """Gives its results, and computes them again in a backward pass."""


@dataclass(eq=False, repr=False)
class Derivative(Slice):
    """Its inputs are nodes of the program. One that depends on another is in the interior too."""

    def connect(self, outputs: list[Node], by: Iterable[Node]) -> None:
        """Keeps those of `outputs` and `by` between which autograd has a path."""
        chosen = set(by)
        oldest = min((node.serial_number for node in chosen), default=self.start)
        on_a_path: set[Node] = set()
        interior = []
        for node in in_order(outputs, operands=since(oldest, tracked)):
            if node.serial_number > oldest and not on_a_path.isdisjoint(tracked(node)):
                interior.append(node)
                on_a_path.add(node)
            if node in chosen:
                node.is_watched = True
                self.inputs.append(node)
                on_a_path.add(node)
        self.results = [node for node in outputs if node in on_a_path]
        self.enclose(interior)


@dataclass(eq=False, repr=False)
class Pullback(Derivative):
    """From its inputs and a cotangent of each result to a cotangent of each input."""


@dataclass(eq=False, repr=False)
class Pushforward(Derivative):
    """From its inputs and a tangent of each to a tangent of each result."""


def tracked(node: Node) -> list[Node]:
    """The operands that `node` would have in PyTorch's autograd graph."""
    if not node.requires_grad or node.op is Special.THAWED:
        return []
    operands = node.args[:1] if node.op is Special.KEEP_GRADIENT else node.operands()
    return [x for x in operands if x.requires_grad]


def since(start: int, operands: Callable[[Node], list[Node]]) -> Callable[[Node], list[Node]]:
    """For `in_order`, which then stops at the nodes up to this serial number."""
    return lambda node: operands(node) if node.serial_number > start else []


def body_of(node: Node) -> list[Node]:
    return node.op.body() if isinstance(node.op, Region) else []


def _draws(node: Node) -> bool:
    if isinstance(node.op, Region):  # A slice has been given its keys.
        return not isinstance(node.op, Slice) and any(map(_draws, node.op.body()))
    if not is_op(node.op) or torch.Tag.nondeterministic_seeded not in node.op.tags:
        return node.op is Special.KEY
    names = (argument.name for argument in schema_of(node.op).arguments)
    arguments = dict(zip(names, node.args, strict=False)) | node.kwargs
    return all(arguments.get(name) != 0 for name in _SWITCHES_OF_DRAWS)
