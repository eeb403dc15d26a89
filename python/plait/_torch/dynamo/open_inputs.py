"""What Dynamo has left open in a graph's inputs: sizes, and Python numbers."""

from typing import Any

import torch

from plait._core import Dim
from plait._torch import internals
from plait._torch.ir.expressions import NotASize, size_of, symbol_of
from plait._torch.ir.sizes import Size

_LARGEST = 2**40  # more elements than any device holds


class OpenInputs:
    """All by the position of an input."""

    def __init__(self, placeholders: list[Any]) -> None:
        examples = [node.meta.get("example_value") for node in placeholders]
        # A Python float that has changed once comes as a tensor, which the graph only unwraps.
        self.wrapped = {
            position
            for position, node in enumerate(placeholders)
            if node.users and all(user.target == "item" for user in node.users)
        }
        self._names: dict[Any, Dim] = {}  # by Dynamo's symbol
        self._given: dict[str, int] = {}  # the position of each name's value
        self.shapes: dict[int, list[Size]] = {}
        self.sizes: dict[int, Dim] = {}  # the integers that follow from tensors' sizes
        try:
            self._find_sizes(examples)
        except NotASize:
            self.shapes, self.sizes, self._given = {}, {}, {}
        self.numbers = {
            position
            for position, x in enumerate(examples)
            if position not in self.sizes
            and (position in self.wrapped or isinstance(x, torch.SymInt | torch.SymFloat))
        }

    def values(self, args: list[Any]) -> dict[str, int]:
        """Of the names, in one call."""
        return {name: args[position] for name, position in self._given.items()}

    def _find_sizes(self, examples: list[Any]) -> None:
        for position, x in enumerate(examples):
            if isinstance(x, torch.Tensor) and not all(isinstance(n, int) for n in x.shape):
                self.shapes[position] = [self._size(n) for n in x.shape]
        for position, x in enumerate(examples):
            expression = internals.expression_of(x) if isinstance(x, torch.SymInt) else None
            if expression is not None and expression.free_symbols <= self._names.keys():
                if isinstance(size := self._size(x), Dim):
                    self.sizes[position] = size
                if expression in self._names:
                    self._given[str(expression)] = position
        if len(self._given) < len(self._names):
            raise NotASize

    def _size(self, size: Any) -> Size:
        if isinstance(size, int):
            return size
        expression = internals.expression_of(size)
        for symbol in expression.free_symbols - self._names.keys():
            low, high = internals.bounds_of(size, symbol)
            self._names[symbol] = Dim(
                str(symbol), min=int(max(low, 0)), max=int(min(high, _LARGEST))
            )
        return size_of(expression.xreplace({x: symbol_of(n) for x, n in self._names.items()}))
