"""Convolutions, pooling and resizing."""

import functools
import itertools
import math
from typing import Any

import torch

from plait._core import Tensor, max_size, ops, same_shape
from plait._torch.converters.registry import Call, Unsupported, converts, is_float, pad_axis
from plait._torch.ir.constants import as_constant
from plait._torch.ir.sizes import Size, is_named, same

Ints = int | list[int]


def per_axis(values: Ints, count: int) -> list[int]:
    values = [values] if isinstance(values, int) else values
    return values * count if len(values) == 1 else values


def spatial_rank(call: Call) -> int:
    """From a name such as max_pool2d."""
    return next(int(letter) for letter in call.op.overloadpacket.__name__ if letter.isdigit())


@converts("conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding")
def convolution(
    _: Call,
    x: Tensor,
    weight: Tensor,
    bias: Any,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    groups: int,
) -> Tensor:
    rank = weight.rank - 2
    stride, dilation = per_axis(stride, rank), per_axis(dilation, rank)
    if isinstance(padding, str):
        spans = [step * (size - 1) for step, size in zip(dilation, weight.shape[2:], strict=True)]
        totals = spans if padding == "same" else [0] * rank
        for axis, total in enumerate(totals, -rank):
            x = pad_axis(x, axis, 0, total % 2)
        padding = [total // 2 for total in totals]
    op = (ops.conv1d, ops.conv2d, ops.conv3d)[rank - 1]
    return op(x, weight, bias, stride, per_axis(padding, rank), dilation, groups)


@converts("conv_transpose1d conv_transpose2d.input conv_transpose3d.input")
def transposed_convolution(
    _: Call,
    x: Tensor,
    weight: Tensor,
    bias: Any,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    groups: int,
    dilation: Ints,
) -> Tensor:
    rank = weight.rank - 2
    op = (ops.conv_transpose1d, ops.conv_transpose2d, ops.conv_transpose3d)[rank - 1]
    a, b, c, d = (per_axis(option, rank) for option in (stride, padding, output_padding, dilation))
    return op(x, weight, bias, a, b, c, d, groups)


def _overhangs(call: Call, x: Tensor, *options: list[int]) -> list[Size]:
    """How far the last windows of `ceil_mode` reach past the padding."""
    rank = len(options[0])
    axes = zip(call.shape[-rank:], x.shape[-rank:], *options, strict=True)
    return [
        max_size((count - 1) * stride + (window - 1) * dilation + 1 - size - 2 * padding, 0)
        for count, size, window, stride, padding, dilation in axes
    ]


@converts("max_pool1d max_pool2d max_pool3d")
def max_pool(
    call: Call, x: Tensor, window: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil: bool
) -> Tensor:
    rank = spatial_rank(call)
    options = [per_axis(option, rank) for option in (window, stride or window, padding, dilation)]
    for axis, overhang in enumerate(_overhangs(call, x, *options), -rank):
        x = pad_axis(x, axis, 0, overhang, -math.inf)
    return (ops.max_pool1d, ops.max_pool2d, ops.max_pool3d)[rank - 1](x, *options)


@converts("avg_pool1d avg_pool2d avg_pool3d")
def avg_pool(
    call: Call,
    x: Tensor,
    window: Ints,
    stride: Ints,
    padding: Ints,
    ceil: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> Tensor:
    rank = spatial_rank(call)
    options = [per_axis(option, rank) for option in (window, stride or window, padding, 1)]
    # Plait divides by the whole window. These correct that where PyTorch counts fewer places.
    factors, wide = [], "f64" if x.dtype == "f64" else "f32"
    for axis, overhang in enumerate(_overhangs(call, x, *options), -rank):
        width, step, margin, _ = (option[axis] for option in options)
        counted = margin if counts_padding else 0
        if counted != margin or not same(overhang, 0):
            starts = ops.iota(call.shape[axis]) * step - margin
            stops = ops.minimum(starts + width, x.shape[axis] + counted)
            counts = ops.cast(stops - ops.maximum(starts, -counted), wide)
            factors.append(ops.reshape(width / counts, [call.shape[axis], *[1] * (-1 - axis)]))
        x = pad_axis(x, axis, 0, overhang)
    means = (ops.avg_pool1d, ops.avg_pool2d, ops.avg_pool3d)[rank - 1](x, *options)
    if divisor is not None:
        return ops.multiply(means, math.prod(options[0]) / divisor)
    return ops.multiply(means, functools.reduce(ops.multiply, factors)) if factors else means


@converts("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d")
def adaptive_avg_pool(call: Call, x: Tensor, _: Any) -> Tensor:
    rank = spatial_rank(call)
    if same_shape(call.shape[-rank:], [1] * rank):
        return ops.mean(x, list(range(-rank, 0)), True)
    return ops.adaptive_avg_pool(x, call.shape[-rank:])


@converts("""upsample_nearest1d.vec upsample_nearest2d.vec upsample_nearest3d.vec
_upsample_nearest_exact1d.vec _upsample_nearest_exact2d.vec _upsample_nearest_exact3d.vec""")
def upsample_nearest(call: Call, x: Tensor, size: Any, scales: Any) -> Tensor:
    """PyTorch finds its positions with rounded ratios, so it is asked for them."""
    rank = spatial_rank(call)
    for axis in range(rank):
        old, new = x.shape[2 + axis], call.shape[2 + axis]
        if is_named((old, new)):
            # Only the reciprocal of a power of two is free of rounding at every size.
            factor = new // old
            if not (
                isinstance(factor, int) and same(new, factor * old) and factor.bit_count() == 1
            ):
                raise Unsupported("a named size can only grow by a power of two")
            x = ops.repeat_interleave(x, factor, 2 + axis)
            continue

        def only_here(values: Any, neutral: float, axis: int = axis) -> Any:
            return values and [value if i == axis else neutral for i, value in enumerate(values)]

        ramp = torch.arange(old).float().reshape(1, 1, *only_here(x.shape[2:], 1))
        positions = call.op(ramp, only_here(size, 1), only_here(scales, 1.0)).flatten().long()
        if new % old == 0 and torch.equal(positions, torch.arange(new) // (new // old)):
            x = ops.repeat_interleave(x, new // old, 2 + axis)
        else:
            x = ops.take(x, 2 + axis, as_constant(positions))
    return x


def _is_exact(old: Size, new: Size, scale: float) -> bool:
    if not is_named((old, new)):
        return new in (old, old * scale)  # type: ignore[operator]
    numerator, denominator = float(scale).as_integer_ratio()
    return denominator == 1 and same(new, old * numerator)


@converts("upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec")
def upsample_linear(call: Call, x: Tensor, size: Any, align_corners: bool, scales: Any) -> Any:
    if not is_float(x):
        raise Unsupported("of integers, which PyTorch rounds in its own way")
    sizes = zip(x.shape[2:], call.shape[2:], scales or (), strict=False)
    if not align_corners and not all(itertools.starmap(_is_exact, sizes)):
        return NotImplemented  # the positions follow the scale, not the sizes
    return ops.upsample_linear(x, call.shape[2:], align_corners)
