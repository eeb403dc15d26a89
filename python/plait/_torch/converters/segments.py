"""Reductions of the elements that share an index."""

import functools
import math
from typing import Any

from plait._core import Tensor, ops
from plait._torch.converters.indexing import scattered
from plait._torch.converters.registry import (
    Call,
    Unsupported,
    as_type,
    converts,
    is_float,
    with_an_axis,
)
from plait._torch.ir.sizes import is_empty

_COMBINERS = {"add": "sum", "multiply": "prod", "amax": "max", "amin": "min"}


def _is_named_by(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    return ops.scatter_add(ops.zeros(x.shape, "i64"), axis, indices, ops.ones([], "i64")) > 0


def _reduced(
    name: str, includes_x: bool, x: Tensor, axis: int, indices: Tensor, updates: Tensor
) -> Tensor:
    x, updates = (as_type(each, "i64") if each.dtype == "bool" else each for each in (x, updates))
    combiner = _COMBINERS.get(name, name)
    result = ops.scatter_reduce(x, axis, indices, updates, combiner, includes_x)
    if includes_x or combiner not in ("max", "min") or not is_float(x):
        return result
    # PyTorch counts an equal element of `x` among the ties, although that takes no part.
    shared = ops.scatter_reduce(ops.stop_gradient(x), axis, indices, updates, combiner)
    return ops.where(_is_named_by(x, axis, indices) & (x == result), shared, result)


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


def _along(vector: Tensor, axis: int, x: Tensor) -> Tensor:
    return ops.reshape(
        vector, [vector.shape[0] if i == axis % x.rank else 1 for i in range(x.rank)]
    )


@converts("index_reduce")
def index_reduce(
    _: Call, x: Tensor, axis: int, indices: Tensor, source: Tensor, reduce: str, include_self: bool
) -> Tensor:
    if is_empty(source.shape):
        return x
    x, source = with_an_axis(x), with_an_axis(source)
    return _reduced(reduce, include_self, x, axis, _along(with_an_axis(indices), axis, x), source)


@converts("segment_reduce")
def segment_reduce(
    call: Call,
    x: Tensor,
    reduce: str,
    lengths: Any,
    indices: Tensor | None,
    offsets: Tensor | None,
    axis: int,
    unsafe: bool,
    initial: float | None,
) -> Tensor:
    axis %= x.rank
    if offsets is None:
        is_valid = ops.all(lengths >= 0) & ops.all(ops.sum(lengths, -1) == x.shape[axis])
        message = "the lengths of segment_reduce do not part its data"
        lengths = lengths if unsafe else ops.check(lengths, is_valid, message)
        offsets = ops.cumsum(ops.pad(lengths, [(0, 0)] * axis + [(1, 0)]), -1)
    # What lies before the first segment or after the last goes to two more, which are dropped.
    places = ops.broadcast_to(ops.iota(x.shape[axis]), x.shape[: axis + 1])
    trailing = [1] * (x.rank - 1 - axis)
    segments = ops.reshape(ops.searchsorted(offsets, places, True), [*places.shape, *trailing])
    neutral = {"prod": 1, "max": -math.inf, "min": math.inf}.get(reduce, 0)
    shape = [size + 2 if i == axis else size for i, size in enumerate(call.shape)]
    start = ops.full(shape, float(neutral if initial is None else initial), x.dtype)
    result = ops.scatter_reduce(start, axis, segments, x, reduce, reduce in ("sum", "prod"))
    if reduce == "mean":  # The initial value adds to the sum, but not to the count.
        counts = ops.scatter_add(ops.zeros(shape, "i64"), axis, segments, ops.ones([], "i64"))
        empty = start if initial is not None else math.nan
        result = ops.where(counts > 0, result + start / ops.maximum(counts, 1), empty)
    elif reduce in ("max", "min"):
        result = ops.where(start > result if reduce == "max" else start < result, start, result)
    return ops.slice(result, axis, 1, shape[axis] - 1)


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
        raise Unsupported("with scale_grad_by_freq, where PyTorch's kernels do not agree")
    internal = [Unsupported("only its first result is imported")] * 3
    if is_empty(call.shape) or is_empty(ids.shape):
        return [ops.zeros(call.shape, call.dtype), *internal]
    if has_end:
        is_valid = ops.select(offsets, 0, -1) == ids.shape[0]
        offsets = ops.slice(offsets, 0, 0, call.shape[0])
        offsets = ops.check(
            offsets, is_valid, "the offsets do not part the ids of an embedding_bag"
        )
    combiner = ("sum", "mean", "max")[mode]
    return [ops.embedding_bag(table, ids, offsets, combiner, weights, padding_id), *internal]
