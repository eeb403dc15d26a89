"""Cumulative ops beside sums and products."""

from plait._core import Tensor, ops
from plait._torch.converters.registry import Call, converts, with_an_axis


@converts("cummax")
def cummax(_: Call, x: Tensor, axis: int) -> list[Tensor]:
    return list(ops.cummax(with_an_axis(x), axis))


@converts("cummin")
def cummin(_: Call, x: Tensor, axis: int) -> list[Tensor]:
    return list(ops.cummin(with_an_axis(x), axis))


@converts("logcumsumexp")
def logcumsumexp(_: Call, x: Tensor, axis: int) -> Tensor:
    return ops.logcumsumexp(with_an_axis(x), axis)
