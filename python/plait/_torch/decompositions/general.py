"""Ops whose decomposition in PyTorch is missing, or has another gradient than the op."""

import functools
import math
from typing import Any

import torch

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


@defines("isin.Tensor_Tensor")
def _is_in(x: Any, choices: Any, assume_unique: bool, invert: bool) -> Any:
    return (x.unsqueeze(-1) == choices.flatten()).any(-1) != invert


defines("vdot", in_own_type=True)(torch.dot)


@defines("addbmm", in_own_type=True)
def _addbmm(bias: Any, a: Any, b: Any, beta: float, alpha: float) -> Any:
    return bias.addmm(a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)


@defines("signbit", in_own_type=True)
def _signbit(x: Any) -> Any:
    """A NaN counts as positive."""
    return (x < 0) | (1 / x < 0)


@defines("copysign.Tensor copysign.Scalar")
def _copysign(x: Any, other: Any) -> Any:
    other = other if isinstance(other, torch.Tensor) else torch.tensor(other, dtype=torch.float64)
    return torch.where(other.signbit(), -(x.abs() * 1.0), x.abs())


@defines("angle")
def _angle(x: Any) -> Any:
    x = x.detach() * 1.0
    return torch.where(x.isnan(), x, torch.zeros_like(x).masked_fill(x < 0, math.pi))


@defines("logaddexp2")
def _logaddexp2(a: Any, b: Any) -> Any:
    high = torch.maximum(a, b).detach()
    high = torch.where(high.isfinite(), high, 0)
    return high + ((a - high).exp2() + (b - high).exp2()).log2()


@defines("special_xlog1py")
def _xlog1py(x: Any, y: Any) -> Any:
    is_dropped = (x == 0) & (y <= -1)
    return x * torch.where(is_dropped, 0, y).log1p()


@defines("special_entr")
def _entr(x: Any) -> Any:
    """At 0 the slope is infinite, as a root's is."""
    inner = torch.where(x <= 0, 1, x)
    edge = torch.where(x == 0, x, 1).sqrt()
    return torch.where(x < 0, -math.inf, torch.where(x == 0, edge, -inner * inner.log()))


@defines("mvlgamma")
def _mvlgamma(x: Any, order: int) -> Any:
    terms = [(x - k / 2).lgamma() for k in range(order)]
    return sum(terms, order * (order - 1) * math.log(math.pi) / 4)


@defines("_safe_softmax")
def _safe_softmax(x: Any, axis: int, dtype: Any) -> Any:
    is_hidden = (x == -math.inf).all(axis, True)
    return torch.where(is_hidden, 0, torch.where(is_hidden, 0, x).softmax(axis, dtype))


def _shrunk(x: Any, norms: Any, limit: float) -> Any:
    return x * torch.where(norms > limit, limit / (norms + 1e-7), 1)


@defines("renorm")
def _renorm(x: Any, order: float, axis: int, limit: float) -> Any:
    others = [other for other in range(x.ndim) if other != axis % x.ndim]
    return _shrunk(x, torch.linalg.vector_norm(x, order, others, True), limit)


@defines("embedding_renorm", in_own_type=True)
def _embedding_renorm(table: Any, ids: Any, limit: float, order: float) -> Any:
    rows = table[ids.flatten()].to(torch.promote_types(table.dtype, torch.float32))
    rows = _shrunk(rows, torch.linalg.vector_norm(rows, order, 1, True), limit)
    return table.index_put([ids.flatten()], rows.to(table.dtype))


@defines("pdist")
def _pdist(x: Any, order: float) -> Any:
    first, second = torch.triu_indices(x.shape[0], x.shape[0], 1, device=x.device)
    return torch.linalg.vector_norm(x[first] - x[second], order, 1)


@defines("ldexp.Tensor")
def _ldexp(x: Any, exponent: Any) -> Any:
    """With integers, PyTorch's result may be finite where the power is not."""
    return x * exponent.exp2() if exponent.is_floating_point() else NotImplemented


@defines("native_layer_norm")
def _layer_norm_and_statistics(
    x: Any, shape: list[int], weight: Any, bias: Any, epsilon: float
) -> Any:
    variance, mean = torch.var_mean(x.detach(), list(range(-len(shape), 0)), False, True)
    return torch.layer_norm(x, shape, weight, bias, epsilon), mean, (variance + epsilon).rsqrt()


@defines("_softmax_backward_data")
def _softmax_backward(cotangent: Any, result: Any, axis: int, dtype: Any) -> Any:
    return result * (cotangent - (cotangent * result).sum(axis, True))


def evenly_spaced(start: Any, end: Any, count: Any, dtype: Any, device: Any) -> Any:
    """From the nearer end, so that both ends are exact. Integers are rounded before the steps."""
    ends = [x.detach() if isinstance(x, torch.Tensor) else x for x in (start, end)]
    wide = dtype if dtype == torch.float32 else torch.float64
    first, last = (torch.as_tensor(x, dtype=dtype, device=device).to(wide) for x in ends)
    step, places = (last - first) / torch.sym_max(count - 1, 1), torch.arange(count, device=device)
    is_early = places < torch.sym_max(count // 2, 1)
    return torch.where(is_early, first + step * places, last - step * (count - 1 - places))


@defines("linspace.Tensor_Tensor linspace.Tensor_Scalar linspace.Scalar_Tensor")
def _linspace(start: Any, end: Any, count: int, dtype: Any, device: Any, **_: Any) -> Any:
    return evenly_spaced(start, end, count, dtype or torch.get_default_dtype(), device or "cpu")


@defines("logspace.Tensor_Tensor logspace.Tensor_Scalar logspace.Scalar_Tensor")
def _logspace(
    start: Any, end: Any, count: int, base: float, dtype: Any, device: Any, **_: Any
) -> Any:
    powers = evenly_spaced(start, end, count, dtype or torch.get_default_dtype(), device or "cpu")
    return float(base) ** powers.double()
