"""Tensors and arrays that a function finds outside its arguments, as in a closure."""

import weakref
from collections.abc import Container
from typing import Any

import numpy as np
import torch

from plait._arrays import dtype_name
from plait._error import Error
from plait._torch.ir.nodes import Node, Site, Special, in_order, type_of, with_bodies
from plait._torch.ir.pairs import part_dtype


def can_be_input(tensor: Any) -> bool:
    try:
        dtype_name(part_dtype(tensor.dtype))
    except Error:
        return False
    return not type_of(tensor).problem


def bytes_of(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tobytes()
    dense = value.detach().to_dense().resolve_conj().resolve_neg()
    return dense.reshape(-1).cpu().contiguous().view(torch.uint8).numpy().tobytes()


class Pinned:
    """A tensor or an array whose value went into the graph, and so must not change."""

    def __init__(self, value: Any, site: Site) -> None:
        while isinstance(value, np.ndarray) and isinstance(value.base, np.ndarray):
            value = value.base
        self.site = site
        self._value = weakref.ref(value)  # What nobody holds cannot change.
        self._bytes = bytes_of(value)

    def has_changed(self) -> bool:
        value = self._value()
        return value is not None and bytes_of(value) != self._bytes


class Outside:
    """Each such tensor is an input, unless the graph needs its value."""

    def __init__(self) -> None:
        self.inputs: list[Node] = []
        self._pinned: dict[int, tuple[Any, Site]] = {}

    def new_input(self, tensor: Any) -> Node:
        node = Node(Special.INPUT, (), type_of(tensor), Site())
        node.serial_number = -1 - len(self.inputs)  # as if from before any region
        node.outside, node.is_known = tensor, True
        self.inputs.append(node)
        return node

    def pin(self, value: Any, site: Site) -> None:
        self._pinned.setdefault(id(value), (value, site))

    def pin_sources(self, node: Node, site: Site) -> list[Node]:
        """For a node that `is_known`. Gives the inputs that it depends on."""
        sources = [x for x in in_order([node]) if x.outside is not None]
        for source in sources:
            self.pin(source.outside, site)
        return sources

    def fold(self, nodes: list[Node], roots: list[Node], written: Container[Node]) -> bool:
        """Makes constants of those of `nodes` that can be, and says whether there were any."""
        was_open = False
        for node in nodes:
            if node.is_known and not any(x in written for x in in_order([node])):
                for source in self.pin_sources(node, node.site):
                    source.op, source.args = Special.CONSTANT, (source.outside,)
                    source.outside, was_open = None, True
        for node in in_order(roots, operands=with_bodies) if was_open else ():
            if node.is_known and node.outside is None:
                node.is_constant = all(operand.is_constant for operand in node.operands())
        return was_open

    def take_pinned(self) -> list[Pinned]:
        values, self._pinned = list(self._pinned.values()), {}
        return [Pinned(x, site) for x, site in values if not getattr(x, "is_meta", False)]
