"""Tensors that are written a range at a time, as by `out[i] = h` in a loop.

A new whole tensor for each write would make the loop quadratic. So a written tensor is a B-tree of
concats. A write records a few new ones, a read goes straight to its piece, and the versions that
nothing reads whole are dead code.
"""

from dataclasses import dataclass
from typing import Any

from plait._core import Tensor, ops
from plait._torch.ir.sizes import is_named, same

_MAX_PARTS = 8


@dataclass(frozen=True)
class _Tree:
    tensor: Tensor
    parts: tuple["_Tree", ...] = ()
    # For a leaf that is a slice: of what, and from where. Slices of slices would form a chain.
    source: tuple[Tensor, int] | None = None


@dataclass(frozen=True)
class _Written:
    axis: int
    tree: _Tree
    empty: Tensor  # no elements of the first version, to lend the pieces its type


class Pieces:
    """The written tensors of one trace."""

    def __init__(self) -> None:
        self._written: dict[int, _Written] = {}  # by the id of a tensor, which the entry keeps

    def write(self, base: Tensor, axis: int, start: Any, value: Tensor) -> Tensor:
        axis %= base.rank
        stop = start + value.shape[axis]
        if same(start, stop):
            return base
        if is_named((start, stop, base.shape[axis])):
            parts = [ops.slice(base, axis, 0, start), value, ops.slice(base, axis, stop)]
            return ops.concat(parts, axis)
        before = self._written.get(id(base))
        if before is None or before.axis != axis:
            before = _Written(axis, _Tree(base), ops.slice(base, axis, 0, 0, 1))
        # A later autocast may lower `value`, but not the tensor that it is written into.
        piece = _Tree(ops.concat([before.empty, value], axis))
        trees = _replaced(before.tree, axis, start, stop, piece)
        tree = _joined(trees, axis)
        self._written[id(tree.tensor)] = _Written(axis, tree, before.empty)
        return tree.tensor

    def read(self, x: Tensor, axis: int, start: Any, stop: Any) -> Tensor | None:
        """None unless `x` has been written along `axis`."""
        written = self._written.get(id(x))
        if not written or written.axis != axis % x.rank or is_named((start, stop)) or start >= stop:
            return None
        return _joined(_within(written.tree, written.axis, start, stop), written.axis).tensor


def _joined(parts: list[_Tree], axis: int) -> _Tree:
    if len(parts) == 1:
        return parts[0]
    return _Tree(ops.concat([part.tensor for part in parts], axis), tuple(parts))


def _within(tree: _Tree, axis: int, start: int, stop: int) -> list[_Tree]:
    """What of `tree` lies in the range, which may reach past its ends."""
    size = tree.tensor.shape[axis]
    start, stop = max(start, 0), min(stop, size)
    if start >= stop:
        return []
    if stop - start == size:
        return [tree]
    if not tree.parts:
        source, offset = tree.source or (tree.tensor, 0)
        part = ops.slice(source, axis, offset + start, offset + stop, 1)
        return [_Tree(part, source=(source, offset + start))]
    found = []
    for child in tree.parts:
        found += _within(child, axis, start, stop)
        start, stop = start - child.tensor.shape[axis], stop - child.tensor.shape[axis]
    return found


def _replaced(tree: _Tree, axis: int, start: int, stop: int, piece: _Tree) -> list[_Tree]:
    """The trees that take the place of `tree`. `piece` goes where the range starts."""
    size = tree.tensor.shape[axis]
    if stop <= 0 or start >= size:
        return [tree]
    if not tree.parts:
        middle = [piece] if start >= 0 else []
        return [*_within(tree, axis, 0, start), *middle, *_within(tree, axis, stop, size)]
    parts = []
    for child in tree.parts:
        parts += _replaced(child, axis, start, stop, piece)
        start, stop = start - child.tensor.shape[axis], stop - child.tensor.shape[axis]
    half = len(parts) // 2
    groups = [parts[:half], parts[half:]] if len(parts) > _MAX_PARTS else [parts]
    return [_joined(group, axis) for group in groups if group]
