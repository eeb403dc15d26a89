"""Cumulative ops beside sums and products."""

import math
from collections.abc import Callable

from plait._core import Tensor, ops
from plait._torch.converters.registry import Call, converts, fixed, widened, with_an_axis

Parts = list[Tensor]


def scan(combine: Callable[[Parts, Parts], Parts], parts: Parts) -> Parts:
    """Along the last axis, for an associative `combine`. Halving keeps the work linear."""
    size = fixed(parts[0].shape[-1])
    if size < 2:
        return parts

    def every_other(start: int, stop: int) -> Parts:
        return [ops.slice(x, -1, start, stop, 2) for x in parts]

    odd = scan(combine, combine(every_other(0, size - 1), every_other(1, size)))
    before = [ops.slice(x, -1, 0, (size - 1) // 2) for x in odd]
    later = combine(before, every_other(2, size))
    even = [ops.concat(list(pair), -1) for pair in zip(every_other(0, 1), later, strict=True)]
    return list(map(_interleaved, even, odd))


def _interleaved(even: Tensor, odd: Tensor) -> Tensor:
    count = odd.shape[-1]
    pairs = ops.flatten(ops.stack([ops.slice(even, -1, 0, count), odd], -1), -2)
    return ops.concat([pairs, ops.slice(even, -1, count)], -1)


@converts("cummax cummin")
def running_extreme(call: Call, x: Tensor, axis: int) -> Parts:
    """The latest of equal values wins, and so does the latest NaN."""
    wins = ops.greater_equal if call.op.overloadpacket.__name__ == "cummax" else ops.less_equal

    def combine(earlier: Parts, later: Parts) -> Parts:
        is_later = wins(later[0], earlier[0]) | (later[0] != later[0])
        return [ops.where(is_later, b, a) for a, b in zip(earlier, later, strict=True)]

    x = ops.swap_axes(with_an_axis(x), axis, -1)
    places = ops.broadcast_to(ops.iota(x.shape[-1]), x.shape)
    places = scan(combine, [ops.cast(x, "u8") if x.dtype == "bool" else x, places])[1]
    return [ops.swap_axes(each, axis, -1) for each in (ops.gather(x, -1, places), places)]


def log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    """Its gradient stays finite where both are minus infinity."""
    high, low = ops.where(a < b, b, a), ops.where(a < b, a, b)
    gap = ops.where((low == high) & ~ops.is_finite(high), -math.inf, low - high)
    return high + ops.log1p(ops.exp(gap))


@converts("logcumsumexp")
def logcumsumexp(_: Call, x: Tensor, axis: int) -> Tensor:
    x = ops.swap_axes(with_an_axis(widened(x)), axis, -1)
    return ops.swap_axes(scan(lambda a, b: [log_add_exp(*a, *b)], [x])[0], axis, -1)
