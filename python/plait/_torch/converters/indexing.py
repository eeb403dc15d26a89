"""Indexing by tensors."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from plait._core import Tensor, ops, same_shape
from plait._torch.converters.arithmetic import fill_value, scaled
from plait._torch.converters.registry import (
    Call,
    Unsupported,
    as_type,
    converts,
    pad_axis,
    with_an_axis,
)
from plait._torch.ir.constants import as_constant
from plait._torch.ir.sizes import is_empty, same, surely_at_most


def _take(call: Call, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """Constant indices that count up, such as a transformer's positions, make a slice."""
    known = call.known(indices)
    if known is not None and known.numel():
        first, count = int(known.flatten()[0]), known.numel()
        if torch.equal(known.flatten().long(), torch.arange(first, first + count)):
            axis %= x.rank
            if first >= 0 and surely_at_most(first + count, x.shape[axis]):
                shape = [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]]
                return ops.reshape(ops.slice(x, axis, first, first + count), shape)
    return ops.take(x, axis, indices)


@converts("embedding")
def embedding(
    call: Call, table: Tensor, ids: Tensor, padding_id: int, by_frequency: bool, sparse: bool
) -> Tensor:
    if by_frequency:
        counts = ops.index_add(
            ops.zeros(table.shape[:1], "i64"), 0, ids, ops.ones(ids.shape, "i64")
        )
        frozen = ops.stop_gradient(table)
        shares = (table - frozen) / ops.unsqueeze(ops.maximum(counts, 1), 1)
        table = ops.where(ops.is_finite(table), frozen + shares, table)
    return _take(call, table, 0, ids) if padding_id < 0 else ops.embedding(table, ids, padding_id)


@converts("index_select")
def index_select(call: Call, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    return _take(call, with_an_axis(x), axis, with_an_axis(indices))


@converts("one_hot")
def one_hot(call: Call, indices: Tensor, classes: int) -> Tensor:
    return ops.one_hot(indices, classes, call.dtype)


def _corner(x: Tensor, shape: tuple[int, ...], but_for: int | None = None) -> Tensor:
    """Where indices are smaller than a tensor, PyTorch uses its start. Plait would broadcast."""
    for axis, size in enumerate(shape):
        if axis != but_for and not same(size, x.shape[axis]):
            x = ops.slice(x, axis, 0, size)
    return x


@converts("gather")
def gather(call: Call, x: Tensor, axis: int, indices: Tensor, sparse_grad: bool) -> Tensor:
    if is_empty(indices.shape):
        return ops.zeros(call.shape, call.dtype)
    x, indices = with_an_axis(x), with_an_axis(indices)
    return ops.gather(_corner(x, indices.shape, axis % x.rank), axis, indices)


@converts("scatter.src scatter.value scatter_add")
def scatter(call: Call, x: Tensor, axis: int, indices: Tensor, source: Any) -> Tensor:
    write = ops.scatter_add if call.op.overloadpacket.__name__ == "scatter_add" else ops.scatter
    return scattered(call, x, axis, indices, source, write)


def scattered(
    call: Call, x: Tensor, axis: int, indices: Tensor, source: Any, write: Callable[..., Tensor]
) -> Tensor:
    """By `write(x, axis, indices, updates)`, whose operands differ in shape only along the axis."""
    if is_empty(indices.shape):
        return x
    x, indices = with_an_axis(x), with_an_axis(indices)
    if isinstance(source, Tensor):
        updates = _corner(with_an_axis(source), indices.shape)
    else:
        updates = ops.full(indices.shape, fill_value(call, source), call.dtype)
    result = write(_corner(x, indices.shape, axis % x.rank), axis, indices, updates)
    if same_shape(result.shape, x.shape):
        return result
    is_inside = ops.ones(result.shape, "bool")
    for position, (size, whole) in enumerate(zip(result.shape, x.shape, strict=True)):
        result = pad_axis(result, position, 0, whole - size, fill_value(call, 0))
        is_inside = pad_axis(is_inside, position, 0, whole - size, False)
    return ops.where(is_inside, result, x)


@converts("index_add")
def index_add(
    _: Call, x: Tensor, axis: int, indices: Tensor, source: Tensor, alpha: float
) -> Tensor:
    updates = scaled(with_an_axis(source), alpha)
    return ops.index_add(with_an_axis(x), axis, with_an_axis(indices), updates)


@dataclass
class _Rows:
    """`x[indices]` as a choice among the rows of a table, whose first axis is the indexed ones."""

    table: Tensor
    rows: Tensor
    order: list[int]  # the axes of `x`, the indexed ones first
    position: int  # where the axes of `rows` stand in `x[indices]`

    def to_result(self) -> list[int]:
        """The permutation from the chosen rows to `x[indices]`."""
        count = self.rows.rank
        rest = list(range(count, count + self.table.rank - 1))
        return [*rest[: self.position], *range(count), *rest[self.position :]]


def _integer_indices(call: Call, indices: list[Tensor | None]) -> list[Tensor | None]:
    integers: list[Tensor | None] = []
    for index in indices:
        if index is None or index.dtype not in ("bool", "u8"):
            integers.append(index)
        elif (mask := call.known(index)) is not None and index.rank:
            integers += map(as_constant, mask.nonzero().unbind(1))
        else:
            raise Unsupported("a mask as an index picks a number of elements that depends on data")
    return integers


def _rows_of(call: Call, x: Tensor, indices: list[Tensor | None]) -> _Rows:
    by_axis = {i: k for i, k in enumerate(_integer_indices(call, indices)) if k is not None}
    axes = list(by_axis)
    order = axes + [axis for axis in range(x.rank) if axis not in by_axis]
    count = math.prod(x.shape[axis] for axis in axes)
    table = ops.reshape(ops.transpose(x, order), [count, *(x.shape[i] for i in order[len(axes) :])])
    rows: Any = None
    for axis, index in by_axis.items():
        index, size = as_type(index, "i64"), x.shape[axis]
        index = ops.where(ops.less(index, 0), ops.add(index, size), index)
        if rows is not None:
            # Past the end of one axis lies the next row. -1 keeps that an error of the run.
            is_valid = ops.logical_and(ops.greater_equal(index, 0), ops.less(index, size))
            index = ops.where(is_valid, ops.add(ops.multiply(rows, size), index), -1)
        rows = index
    are_adjacent = axes[-1] - axes[0] + 1 == len(axes)
    return _Rows(table, rows, order, axes[0] if are_adjacent else 0)


def _inverse(permutation: list[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


@converts("index.Tensor _unsafe_index.Tensor")
def index(call: Call, x: Tensor, indices: list[Tensor | None]) -> Tensor:
    chosen = _rows_of(call, x, indices)
    return ops.transpose(ops.take(chosen.table, 0, chosen.rows), chosen.to_result())


def _put_under_mask(x: Tensor, indices: list[Any], values: Tensor, accumulate: bool) -> Any:
    """`x[mask] = values` needs no count of the mask if all its places get the same values."""
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) != 1 or given[0][1].dtype not in ("bool", "u8"):
        return None
    axis, mask = given[0]
    trailing = x.rank - axis - mask.rank
    if any(not same(size, 1) for size in values.shape[: max(values.rank - trailing, 0)]):
        return None
    values = ops.reshape(values, values.shape[max(values.rank - trailing, 0) :])
    mask = ops.reshape(as_type(mask, "bool"), [*mask.shape, *[1] * trailing])
    return ops.where(mask, ops.add(x, values) if accumulate else values, x)


@converts("index_put _unsafe_index_put")
def index_put(call: Call, x: Tensor, indices: list[Any], values: Tensor, accumulate: bool) -> Any:
    values = as_type(values, call.dtype)
    if (masked := _put_under_mask(x, indices, values, accumulate)) is not None:
        return masked
    chosen = _rows_of(call, x, indices)
    rest = chosen.table.shape[1:]
    taken = [*chosen.rows.shape, *rest]
    values = ops.reshape(values, values.shape[max(values.rank - len(taken), 0) :])
    values = ops.broadcast_to(values, [taken[axis] for axis in chosen.to_result()])
    count = math.prod(chosen.rows.shape)
    updates = ops.reshape(ops.transpose(values, _inverse(chosen.to_result())), [count, *rest])
    write = ops.scatter_add if accumulate else ops.scatter
    table = write(chosen.table, 0, ops.reshape(chosen.rows, [count, *[1] * len(rest)]), updates)
    moved = ops.reshape(table, [x.shape[axis] for axis in chosen.order])
    return ops.transpose(moved, _inverse(chosen.order))
