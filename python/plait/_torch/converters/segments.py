"""Reductions of the elements that share an index."""

import functools
import math
from collections.abc import Callable
from typing import Any

from plait._core import Tensor, ops
from plait._torch.converters.indexing import scattered
from plait._torch.converters.registry import (
    Call,
    Unsupported,
    as_type,
    converts,
    is_float,
    pad_axis,
    widened,
    with_an_axis,
)
from plait._torch.converters.scans import Parts, scan
from plait._torch.ir.sizes import is_empty

# These reduce along the last axis. `keeps` is where an element of `x` takes part.


def _counts(x: Tensor, indices: Tensor, counted: Tensor | None = None) -> Tensor:
    ones = ops.ones(indices.shape, "i64") if counted is None else ops.cast(counted, "i64")
    return ops.scatter_add(ops.zeros(x.shape, "i64"), -1, indices, ones)


def _sum(x: Tensor, keeps: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return ops.scatter_add(ops.where(keeps, x, 0), -1, indices, updates)


def _mean(x: Tensor, keeps: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    divide = ops.divide if is_float(x) else ops.floor_divide
    counts = _counts(x, indices) + ops.cast(keeps, "i64")
    return divide(_sum(x, keeps, indices, updates), counts)


def _product(x: Tensor, keeps: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Without a division, so that zeros get their exact gradients."""

    def combine(earlier: Parts, later: Parts) -> Parts:
        return [later[0], ops.where(earlier[0] == later[0], earlier[1], 1) * later[1]]

    indices, order = ops.sort(indices)
    products = scan(combine, [indices, ops.gather(updates, -1, order)])[1]
    return ops.where(keeps, x, 1) * ops.scatter(ops.ones_like(x), -1, indices, products)


def _extreme(is_max: bool, x: Tensor, keeps: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Ties share the gradient. PyTorch counts an equal `x` among them even if it is not kept."""
    # The last update wins, and a NaN is sorted last.
    order = ops.argsort(updates if is_max or not is_float(x) else -updates)
    order = order if is_max or is_float(x) else ops.flip(order, -1)
    best = ops.scatter(x, -1, ops.gather(indices, -1, order), ops.gather(updates, -1, order))
    best = ops.where(keeps, (ops.maximum if is_max else ops.minimum)(x, best), best)
    if not is_float(x):
        return best
    best = ops.stop_gradient(best)
    is_tied = updates == ops.gather(best, -1, indices)
    counts = _counts(x, indices, is_tied) + ops.cast(x == best, "i64")
    anchor = ops.where(ops.is_finite(best), best, 0)
    gaps = ops.where(is_tied, ops.gather(anchor, -1, indices) - updates, 0)
    return anchor - _sum(anchor - x, keeps & (x == best), indices, gaps) / counts


_REDUCTIONS: dict[str, Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]] = {
    "sum": _sum,
    "add": _sum,
    "mean": _mean,
    "prod": _product,
    "multiply": _product,
    "amax": functools.partial(_extreme, True),
    "amin": functools.partial(_extreme, False),
}


def _reduced(
    name: str, includes_x: bool, x: Tensor, axis: int, indices: Tensor, updates: Tensor
) -> Tensor:
    def prepared(operand: Tensor) -> Tensor:
        operand = as_type(operand, "i64") if operand.dtype == "bool" else widened(operand)
        return ops.swap_axes(operand, axis, -1)

    x, indices, updates = map(prepared, (x, indices, updates))
    keeps = ops.ones(x.shape, "bool") if includes_x else _counts(x, indices) == 0
    reduce = _REDUCTIONS[{"max": "amax", "min": "amin"}.get(name, name)]
    return ops.swap_axes(reduce(x, keeps, indices, updates), axis, -1)


@converts("scatter_reduce.two scatter.reduce scatter.value_reduce")
def scatter_reduce(
    call: Call,
    x: Tensor,
    axis: int,
    indices: Tensor,
    source: Any,
    reduce: str,
    include_self: bool = True,
) -> Tensor:
    write = functools.partial(_reduced, reduce, include_self)
    return scattered(call, x, axis, indices, source, write)


@converts("index_reduce")
def index_reduce(
    _: Call, x: Tensor, axis: int, indices: Tensor, source: Tensor, reduce: str, include_self: bool
) -> Tensor:
    if is_empty(source.shape):
        return x
    x, source = with_an_axis(x), with_an_axis(source)
    indices = ops.reshape(indices, [source.shape[axis], *[1] * (x.rank - 1 - axis % x.rank)])
    return _reduced(reduce, include_self, x, axis, ops.broadcast_to(indices, source.shape), source)


def _first_largest(rows: Tensor, bags: Tensor, counts: Tensor, size: Any) -> Tensor:
    """Of each bag's rows, among those that count. A NaN wins only if it is the bag's first."""
    places = ops.iota(rows.shape[0])
    slots = ops.where(counts, bags, size)  # The others go to a bag that is dropped.
    firsts = ops.scatter(ops.zeros([size + 1], "i64"), 0, ops.flip(slots, 0), ops.flip(places, 0))
    is_first = ops.unsqueeze(ops.take(firsts, 0, slots) == places, 1)
    keys = ops.where(ops.is_nan(rows) & ~is_first, -math.inf, rows)
    order = ops.flip(ops.argsort(keys, 0, True), 0)
    empty = ops.zeros([size + 1, rows.shape[1]], rows.dtype)
    largest = ops.scatter(empty, 0, ops.take(slots, 0, order), ops.gather(rows, 0, order))
    return ops.slice(largest, 0, 0, size)


@converts("embedding_bag embedding_bag.padding_idx")
def embedding_bag(
    call: Call,
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    has_end: bool,
    padding_id: int | None = None,
) -> list[Any]:
    if by_frequency:
        raise Unsupported("with scale_grad_by_freq")
    internal = [Unsupported("only its first result is imported")] * 3
    if is_empty(call.shape) or is_empty(ids.shape):
        return [ops.zeros(call.shape, call.dtype), *internal]
    size, count, offsets = call.shape[0], ids.shape[0], as_type(offsets, "i64")
    starts = ops.slice(offsets, 0, 0, size)
    stops = ops.slice(offsets if has_end else pad_axis(offsets - count, 0, 0, 1) + count, 0, 1)
    is_valid = ops.all(starts <= stops) & (ops.amin(starts) == 0) & (ops.amax(stops) == count)
    starts = ops.check(starts, is_valid, "the offsets do not part the ids of an embedding_bag")
    marks = ops.scatter_add(ops.zeros([count + 1], "i64"), 0, starts, ops.ones([size], "i64"))
    bags = ops.cumsum(ops.slice(marks, 0, 0, count), 0) - 1
    rows = widened(ops.take(table, 0, ids))
    counts = ids != (-1 if padding_id is None else padding_id % table.shape[0])
    if mode == 2:
        return [_first_largest(rows, bags, counts, size), *internal]
    rows = rows if weights is None else rows * ops.unsqueeze(weights, 1)
    rows = rows if padding_id is None else ops.where(ops.unsqueeze(counts, 1), rows, 0)
    sums = ops.index_add(ops.zeros(call.shape, rows.dtype), 0, bags, rows)
    sizes = ops.unsqueeze(ops.maximum(_counts(starts, bags, counts), 1), 1)
    return [sums / sizes if mode == 1 else sums, *internal]
