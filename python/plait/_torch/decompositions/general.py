"""Ops whose decomposition in PyTorch is missing, or has another gradient than the op."""

import functools
import math
from typing import Any

import torch

from plait._torch import internals
from plait._torch.conventions import share_at_tie
from plait._torch.decompositions.registry import defines
from plait._torch.ir.nodes import aten


@defines("exp2")
def _exp2(x: Any) -> Any:
    return 2.0**x


@defines("round.decimals")
def _round(x: Any, decimals: int) -> Any:
    factor = 10.0 ** abs(decimals)
    x = x if x.dtype == torch.float64 else x.float()  # or a later autocast would let it overflow
    return (x * factor).round() / factor if decimals >= 0 else (x / factor).round() * factor


@defines("diagonal_copy")
def _diagonal_copy(x: Any, *args: int) -> Any:
    return x.diagonal(*args)


@defines("norm.ScalarOpt_dim")
def _norm(x: Any, order: float | None, axes: list[int], keep: bool) -> Any:
    return torch.linalg.vector_norm(x, 2 if order is None else order, axes, keep)


@defines("linalg_vector_norm")
def _norm_of_low_order(x: Any, order: float, axes: Any, keep: bool, dtype: Any) -> Any:
    """Below 1. An element of 0 gets no gradient, and nor does any if the norm is 0."""
    x = x if dtype is None else x.to(dtype)
    if order == -math.inf:
        return x.abs().amin(axes or (), keep)
    is_zero = x == 0
    if order == 0:
        return (~is_zero).sum(axes, keep).to(x.dtype)
    total = torch.where(is_zero, 0, torch.where(is_zero, 1, x).abs() ** order).sum(axes, keep)
    vanishes = is_zero.sum(axes, keep) > 0 if order < 0 else total == 0
    return torch.where(vanishes, 0, torch.where(vanishes, 1, total) ** (1 / order))


@defines("_weight_norm")
def _weight_norm(v: Any, g: Any, axis: int) -> Any:
    """An axis of -1 stands for none."""
    others = [other for other in range(v.ndim) if axis == -1 or other != axis % v.ndim]
    return v * (g / (torch.linalg.vector_norm(v, 2, others, True) if others else v.abs()))


@defines("upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec")
def _upsample_linear(x: Any, size: Any, align_corners: bool, scales: list[float]) -> Any:
    """For scales that are not the ratios of the sizes. An axis that keeps its size is copied."""
    dtype = torch.promote_types(x.dtype, torch.float32)
    for axis, scale in enumerate(scales, 2):
        old = x.shape[axis]
        if (new := math.floor(old * scale)) != old:
            centres = torch.arange(new, dtype=dtype, device=x.device) + 0.5
            positions = (centres * (1 / scale) - 0.5).clamp(min=0)
            before = positions.long().clamp(max=old - 1)
            after = (before + 1).clamp(max=old - 1)
            share = (positions - before).clamp(max=1).reshape(-1, *[1] * (x.ndim - axis - 1))
            x = x.index_select(axis, before) * (1 - share) + x.index_select(axis, after) * share
    return x


@defines("var_mean.correction")
def _variance_and_mean(x: Any, axes: Any, correction: Any, keepdim: bool) -> Any:
    return x.var(axes, correction=correction, keepdim=keepdim), x.mean(axes, keepdim)


@defines("std_mean.correction")
def _deviation_and_mean(x: Any, axes: Any, correction: Any, keepdim: bool) -> Any:
    return x.std(axes, correction=correction, keepdim=keepdim), x.mean(axes, keepdim)


@defines("hardsigmoid")
def _hardsigmoid(x: Any) -> Any:
    return aten.hardtanh(x, -3, 3) / 6 + 0.5


@defines("hardswish")
def _hardswish(x: Any) -> Any:
    return x * _hardsigmoid(x)


@defines("lerp.Scalar lerp.Tensor")
def _lerp(start: Any, end: Any, weight: Any) -> Any:
    """From the nearer end, so that both ends are exact."""
    near, far = start + weight * (end - start), end - (end - start) * (1 - weight)
    if isinstance(weight, torch.Tensor):
        return torch.where(weight.abs() < 0.5, near, far)
    return near if abs(weight) < 0.5 else far


@defines("relu6")
def _relu6(x: Any) -> Any:
    return aten.hardtanh(x, 0, 6)


@defines("mish")
def _mish(x: Any) -> Any:
    return x * aten.softplus(x).tanh()


@defines("celu")
def _celu(x: Any, alpha: float) -> Any:
    return aten.elu(x, alpha, 1, 1 / alpha)


@defines("elu")
def _elu(x: Any, alpha: float, scale: float, input_scale: float) -> Any:
    negative = torch.where(x > 0, 0, x)  # keeps an overflow on the unused side out of the gradient
    return torch.where(x > 0, x * scale, (negative * input_scale).expm1() * (alpha * scale))


@defines("softplus")
def _softplus(x: Any, beta: float, threshold: float) -> Any:
    return torch.where(x * beta > threshold, x, -aten.log_sigmoid(x * -beta) / beta)


@defines("_prelu_kernel")
def _prelu(x: Any, weight: Any) -> Any:
    return torch.where(x > 0, x, weight * torch.where(x > 0, 0, x))


@defines("softshrink")
def _softshrink(x: Any, width: float) -> Any:
    return torch.where(x.abs() <= width, 0, torch.where(x > 0, x - width, x + width))


@defines("logaddexp")
def _logaddexp(a: Any, b: Any) -> Any:
    return torch.stack(torch.broadcast_tensors(a, b)).logsumexp(0)


@defines("xlogy.Tensor")
def _xlogy(x: Any, y: Any) -> Any:
    is_dropped = (x == 0) & (y <= 0)
    return x * torch.where(is_dropped, 1, y).log()


@defines("repeat_interleave.self_int")
def _repeat_interleave(x: Any, count: int, axis: int | None, output_size: int | None) -> Any:
    x, axis = (x.flatten(), 0) if axis is None else (x, axis % x.ndim)
    shape = [*x.shape[: axis + 1], count, *x.shape[axis + 1 :]]
    return x.unsqueeze(axis + 1).expand(shape).flatten(axis, axis + 1)


@defines("cosine_similarity")
def _cosine_similarity(a: Any, b: Any, axis: int, epsilon: float) -> Any:
    def unit(x: Any) -> Any:
        norm = torch.linalg.vector_norm(x, 2, axis, True)
        return x / (norm.detach().clamp(min=epsilon) + (norm - norm.detach()))

    a, b = torch.broadcast_tensors(a, b)
    return (unit(a) * unit(b)).sum(axis)


def _ignoring_nans(name: str, wins: Any, extreme: Any, a: Any, b: Any) -> Any:
    if share_at_tie(name) == 0.5:
        return torch.where(b.isnan(), a, torch.where(a.isnan(), b, extreme(a, b)))
    if share_at_tie(name) == 0:
        a, b = b, a
    return torch.where(wins(a, b) | b.isnan(), a, b)


defines("fmax")(functools.partial(_ignoring_nans, "fmax", torch.ge, torch.maximum))
defines("fmin")(functools.partial(_ignoring_nans, "fmin", torch.le, torch.minimum))


@defines("dist")
def _dist(a: Any, b: Any, order: float) -> Any:
    return torch.linalg.vector_norm(a - b, order)


@defines("cdist")
def _cdist(a: Any, b: Any, order: float, mode: int | None) -> Any:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), order, -1)


@defines("bilinear")
def _bilinear(a: Any, b: Any, weight: Any, bias: Any) -> Any:
    product = torch.einsum("...i,oij,...j->...o", a, weight, b)
    return product if bias is None else product + bias


@defines("take")
def _take(x: Any, indices: Any) -> Any:
    return aten.index(x.flatten(), [indices])


@defines("isin.Tensor_Tensor")
def _is_in(x: Any, choices: Any, assume_unique: bool, invert: bool) -> Any:
    return (x.unsqueeze(-1) == choices.flatten()).any(-1) != invert


@defines("masked_scatter")
def _masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    positions = torch.where(mask, mask.flatten().cumsum(0).view(mask.shape) - 1, 0)
    internals.ASSERT(mask.sum() <= source.numel(), "masked_scatter has too few elements")
    return torch.where(mask, _take(source, positions), x) if source.numel() else x


@defines("select_scatter")
def _select_scatter(x: Any, part: Any, axis: int, index: int) -> Any:
    result = x.clone()
    result.select(axis, index).copy_(part)
    return result


@defines("slice_scatter")
def _slice_scatter(x: Any, part: Any, *where: int | None) -> Any:
    result = x.clone()
    aten.slice(result, *where).copy_(part)
    return result
