"""Ops whose decomposition in PyTorch is missing, or has another gradient than the op."""

from typing import Any

import torch

from plait._torch.decompositions.registry import defines
from plait._torch.nodes import aten


@defines("exp2")
def _exp2(x: Any) -> Any:
    return 2.0**x


@defines("round.decimals")
def _round(x: Any, decimals: int) -> Any:
    factor = 10.0 ** abs(decimals)
    return (x * factor).round() / factor if decimals >= 0 else (x / factor).round() * factor


@defines("diagonal_copy")
def _diagonal_copy(x: Any, *args: int) -> Any:
    return x.diagonal(*args)


@defines("norm.ScalarOpt_dim")
def _norm(x: Any, order: float | None, axes: list[int], keep: bool) -> Any:
    return torch.linalg.vector_norm(x, 2 if order is None else order, axes, keep)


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
    # The clamp keeps an overflow on the unused side out of the gradient.
    return torch.where(x > 0, x * scale, (x.clamp(max=0) * input_scale).expm1() * (alpha * scale))


@defines("softshrink")
def _softshrink(x: Any, width: float) -> Any:
    return torch.where(x.abs() <= width, 0, x - x.sign() * width)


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


@defines("fmax")
def _fmax(a: Any, b: Any) -> Any:
    return torch.where((a >= b) | b.isnan(), a, b)


@defines("fmin")
def _fmin(a: Any, b: Any) -> Any:
    return torch.where((a <= b) | b.isnan(), a, b)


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
