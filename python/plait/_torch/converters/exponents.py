"""Ops on the binary form of floats. They search a table of powers of 2, which is exact."""

import math

import torch

from plait._arrays import torch_dtype
from plait._core import Tensor, ops
from plait._torch.converters.registry import Call, as_type, converts
from plait._torch.ir.constants import as_constant


def _powers(dtype: str) -> tuple[int, Tensor]:
    """The lowest exponent that the type has, and all powers from there on, in f64."""
    limits = torch.finfo(torch_dtype(dtype))
    exponents = range(math.frexp(limits.tiny * limits.eps)[1] - 1, math.frexp(limits.max)[1])
    powers = torch.tensor([math.ldexp(1, k) for k in exponents], dtype=torch.float64)
    return exponents.start, as_constant(powers)


def _place(powers: Tensor, x: Tensor, may_equal: bool) -> Tensor:
    """Of the largest power below |x|, or else of the first."""
    return ops.maximum(ops.searchsorted(powers, ops.abs(x), may_equal) - 1, 0)


@converts("frexp.Tensor")
def frexp(_: Call, x: Tensor) -> list[Tensor]:
    lowest, powers = _powers(x.dtype)
    x = as_type(x, "f64")
    place = ops.where(ops.is_finite(x) & (x != 0), _place(powers, x, True), -1 - lowest)
    return [x / ops.take(powers, 0, place) / 2, place + (lowest + 1)]


@converts("nextafter")
def nextafter(call: Call, x: Tensor, target: Tensor) -> Tensor:
    limits, powers = torch.finfo(call.type.dtype), _powers(call.dtype)[1]
    x, target = (as_type(as_type(each, call.dtype), "f64") for each in (x, target))
    rises = target > x
    grows = ops.where(rises, x >= 0, x <= 0)
    # Below a power of 2 the floats are twice as dense.
    place = ops.where(grows, _place(powers, x, True), _place(powers, x, False))
    gap = ops.take(powers, 0, ops.maximum(place + round(math.log2(limits.eps)), 0))
    moved = x + ops.where(rises, gap, -gap)
    moved = ops.where((moved == 0) & (x < 0), -moved, moved)
    moved = ops.where(ops.is_finite(x), moved, ops.sign(x) * limits.max)
    stays = (x == target) | ops.is_nan(target)
    return ops.where(stays, ops.stop_gradient(target), moved)
