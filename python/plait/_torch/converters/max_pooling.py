"""Max pooling that finds the places of its maxima, and its inverse."""

import math
from typing import Any

import torch

from plait._core import Tensor, ops, same_shape
from plait._torch.converters.registry import Call, Unsupported, converts, fixed, is_float
from plait._torch.converters.windows import Ints, per_axis, spatial_rank
from plait._torch.ir.constants import as_constant
from plait._torch.ir.sizes import is_named


def _maxima(x: Tensor, windows: list[Any]) -> list[Tensor]:
    """And their flat places. Each last axis has a table with the places of each window in a row.

    The first of equal values wins, and the last NaN.
    """
    rank = len(windows)
    places = ops.reshape(ops.iota(math.prod(x.shape[-rank:])), x.shape[-rank:])
    values, places = x, ops.broadcast_to(places, x.shape)
    for axis in reversed(range(x.rank - rank, x.rank)):
        table = windows[axis - x.rank]
        values, places = (
            ops.move_axis(ops.take(each, axis, as_constant(table)), axis + 1, -1)
            for each in (values, places)
        )
        last_nan = ops.amax(ops.where(values != values, ops.iota(table.shape[1]), -1), -1, True)
        chosen = ops.where(last_nan < 0, ops.argmax(values, -1, True), last_nan)
        values, places = (
            ops.squeeze(ops.gather(each, -1, chosen), -1) for each in (values, places)
        )
    return [values, places]


@converts("max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices")
def max_pool_with_indices(
    call: Call, x: Tensor, window: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil: bool
) -> list[Tensor]:
    rank = spatial_rank(call)
    options = [per_axis(option, rank) for option in (window, stride or window, padding, dilation)]
    tables = []
    for old, new, width, step, margin, gap in zip(
        x.shape[-rank:], call.shape[-rank:], *options, strict=True
    ):
        table = torch.arange(fixed(new))[:, None] * step - margin + torch.arange(width) * gap
        is_inside = (table >= 0) & (table < fixed(old))
        if not is_inside.any(1).all():
            raise Unsupported("a window holds nothing but padding")
        # A place in the padding repeats the nearest one of its window.
        first, last = table.where(is_inside, old).amin(1), table.where(is_inside, 0).amax(1)
        tables.append(table.clamp(first[:, None], last[:, None]))
    return _maxima(x, tables)


def _adaptive_windows(old: int, new: int) -> Any:
    starts, lasts = torch.arange(new) * old // new, (torch.arange(1, new + 1) * old - 1) // new
    offsets = torch.arange(int((lasts - starts).max()) + 1)
    return torch.minimum(starts[:, None] + offsets, lasts[:, None])


@converts("adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(call: Call, x: Tensor, _: Any) -> list[Any]:
    rank = spatial_rank(call)
    if is_named(x.shape[-rank:]) and same_shape(call.shape[-rank:], [1] * rank):
        # Unlike amax, this gives the gradient to the first of equal values.
        largest = ops.max_with_index(ops.flatten(x, -rank), -1)[0]
        return [ops.reshape(largest, call.shape), Unsupported("with indices along a named size")]
    sizes = list(zip(map(fixed, x.shape[-rank:]), map(fixed, call.shape[-rank:]), strict=True))
    if not all(new for _, new in sizes):
        return [ops.zeros(call.shape, call.dtype), ops.zeros(call.shape, "i64")]
    values, places = _maxima(x, [_adaptive_windows(old, new) for old, new in sizes])
    if not any(old % new for old, new in sizes):
        window = [old // new for old, new in sizes]
        values = (ops.max_pool1d, ops.max_pool2d, ops.max_pool3d)[rank - 1](x, window)
    return [values, places]


@converts("max_unpool2d max_unpool3d")
def max_unpool(call: Call, x: Tensor, places: Tensor, *_: Any) -> Tensor:
    """Windows that overlap may name one place, and then each gets that place's gradient."""
    rank = spatial_rank(call)
    x, places = ops.flatten(x, -rank), ops.flatten(places, -rank)
    zeros = ops.zeros([*call.shape[:-rank], math.prod(call.shape[-rank:])], x.dtype)
    if not is_float(x):
        return ops.reshape(ops.scatter(zeros, -1, places, x), call.shape)
    values = ops.stop_gradient(ops.where(ops.is_finite(x), x, 0))
    unpooled = ops.scatter_add(ops.scatter(zeros, -1, places, values), -1, places, x - values)
    return ops.reshape(unpooled, call.shape)
