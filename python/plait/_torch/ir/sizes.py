"""Sizes that may have a name. Comparing two is an error unless their bounds decide it."""

from collections.abc import Mapping, Sequence
from typing import Any

from plait import _core
from plait._core import Dim

Size = int | Dim


def is_named(shape: Sequence[Size]) -> bool:
    return Dim in map(type, shape)


def same(a: Size, b: Size) -> bool:
    return _core.same_shape([a], [b])


def surely_at_most(a: Size, b: Size) -> bool:
    return same(_core.max_size(a, b), b)


def is_empty(shape: Sequence[Size]) -> bool:
    """For all values of the names."""
    return any(same(size, 0) for size in shape)


def from_start(index: Size, size: Size) -> Size:
    return index + size if index < 0 else index


def clipped_range(start: Size | None, stop: Size | None, size: Size) -> tuple[Size, Size]:
    """The bounds of a slice, as Python reads them."""

    def clipped(index: Size) -> Size:
        return _core.min_size(_core.max_size(from_start(index, size), 0), size)

    first = 0 if start is None else clipped(start)
    is_open = stop is None or (isinstance(stop, int) and stop >= 2**56)
    return first, size if stop is None or is_open else _core.max_size(clipped(stop), first)


def value_of(size: Size, values: Mapping[str, int]) -> Any:
    if not isinstance(size, Dim):
        return size
    return _core.evaluate_size(size, lambda name: values[str(name)], max)
