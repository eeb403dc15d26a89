"""Ops that are imported as the simpler ops that define them.

PyTorch differentiates a composite op through its decomposition, so each of those is exact. Any other
op has a derivative of its own, which PyTorch's decomposition may miss at a bound or a tie. Those
come in only by name, and with a test.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table

from plait._torch.converters.registry import overloads
from plait._torch.nodes import aten

FROM_PYTORCH = overloads("""
addcmul addcdiv lerp.Scalar lerp.Tensor frac isinf isposinf isneginf nan_to_num deg2rad rad2deg
softplus threshold hardshrink glu _prelu_kernel smooth_l1_loss linalg_vector_norm nansum aminmax
count_nonzero count_nonzero.dim_IntList trace diag_embed rot90 pixel_shuffle pixel_unshuffle
channel_shuffle im2col index_copy index_fill.int_Scalar index_fill.int_Tensor linalg_cross
_weight_norm_interface
""")
OWN: dict[Any, Callable[..., Any]] = {}


def decomposition_of(op: Any) -> Any:
    if op in OWN:
        return OWN[op]
    if op in FROM_PYTORCH:
        return decomposition_table[op]
    is_pure = isinstance(op, torch._ops.OpOverload) and not op._schema.is_mutable
    return functools.partial(_composite, op) if is_pure and op._can_decompose() else None


def _composite(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    with torch._C.DisableTorchFunction():  # which would call `op` itself again
        return op.decompose(*args, **kwargs)


def _defines(names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(decomposition: Callable[..., Any]) -> Callable[..., Any]:
        OWN.update(dict.fromkeys(overloads(names), decomposition))
        return decomposition

    return register


@_defines("exp2")
def _exp2(x: Any) -> Any:
    return 2.0**x


@_defines("round.decimals")
def _round(x: Any, decimals: int) -> Any:
    factor = 10.0 ** abs(decimals)
    return (x * factor).round() / factor if decimals >= 0 else (x / factor).round() * factor


@_defines("diagonal_copy")
def _diagonal_copy(x: Any, *args: int) -> Any:
    return x.diagonal(*args)


@_defines("norm.ScalarOpt_dim")
def _norm(x: Any, order: float | None, axes: list[int], keep: bool) -> Any:
    return torch.linalg.vector_norm(x, 2 if order is None else order, axes, keep)


@_defines("var_mean.correction")
def _variance_and_mean(x: Any, axes: Any, correction: Any, keepdim: bool) -> Any:
    return x.var(axes, correction=correction, keepdim=keepdim), x.mean(axes, keepdim)


@_defines("std_mean.correction")
def _deviation_and_mean(x: Any, axes: Any, correction: Any, keepdim: bool) -> Any:
    return x.std(axes, correction=correction, keepdim=keepdim), x.mean(axes, keepdim)


@_defines("hardsigmoid")
def _hardsigmoid(x: Any) -> Any:
    return aten.hardtanh(x, -3, 3) / 6 + 0.5


@_defines("hardswish")
def _hardswish(x: Any) -> Any:
    return x * _hardsigmoid(x)


@_defines("relu6")
def _relu6(x: Any) -> Any:
    return aten.hardtanh(x, 0, 6)


@_defines("mish")
def _mish(x: Any) -> Any:
    return x * aten.softplus(x).tanh()


@_defines("celu")
def _celu(x: Any, alpha: float) -> Any:
    return aten.elu(x, alpha, 1, 1 / alpha)


@_defines("elu")
def _elu(x: Any, alpha: float, scale: float, input_scale: float) -> Any:
    # The clamp keeps an overflow on the unused side out of the gradient.
    return torch.where(x > 0, x * scale, (x.clamp(max=0) * input_scale).expm1() * (alpha * scale))


@_defines("softshrink")
def _softshrink(x: Any, width: float) -> Any:
    return torch.where(x.abs() <= width, 0, x - x.sign() * width)


@_defines("logaddexp")
def _logaddexp(a: Any, b: Any) -> Any:
    return torch.stack(torch.broadcast_tensors(a, b)).logsumexp(0)


@_defines("xlogy.Tensor")
def _xlogy(x: Any, y: Any) -> Any:
    is_dropped = (x == 0) & (y <= 0)
    return x * torch.where(is_dropped, 1, y).log()


@_defines("repeat_interleave.self_int")
def _repeat_interleave(x: Any, count: int, axis: int | None, output_size: int | None) -> Any:
    x, axis = (x.flatten(), 0) if axis is None else (x, axis % x.ndim)
    shape = [*x.shape[: axis + 1], count, *x.shape[axis + 1 :]]
    return x.unsqueeze(axis + 1).expand(shape).flatten(axis, axis + 1)


@_defines("cosine_similarity")
def _cosine_similarity(a: Any, b: Any, axis: int, epsilon: float) -> Any:
    def unit(x: Any) -> Any:
        norm = torch.linalg.vector_norm(x, 2, axis, True)
        return x / (norm.detach().clamp(min=epsilon) + (norm - norm.detach()))

    a, b = torch.broadcast_tensors(a, b)
    return (unit(a) * unit(b)).sum(axis)


def _reduced(losses: Any, reduction: int) -> Any:
    return (losses, losses.mean(), losses.sum())[reduction]


def _per_class(weight: Any, scores: Any) -> Any:
    return 1 if weight is None else weight.reshape(-1, *[1] * (scores.ndim - 2))


@_defines("nll_loss_nd")
def _nll_loss(
    scores: Any, labels: Any, weight: Any, reduction: int, ignored: int, smoothing: float = 0
) -> Any:
    axis = min(scores.ndim - 1, 1)
    labels = labels if axis else labels.reshape(())
    counts = labels != ignored
    labels = torch.where(counts, labels, 0).long()
    weights = counts if weight is None else torch.where(counts, weight[labels], 0)
    losses = -scores.gather(axis, labels.unsqueeze(axis)).squeeze(axis) * weights
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * (scores * _per_class(weight, scores)).mean(axis)
    losses = torch.where(counts, losses, 0)
    return losses.sum() / weights.sum() if reduction == 1 else _reduced(losses, reduction)


@_defines("cross_entropy_loss")
def _cross_entropy(
    logits: Any, target: Any, weight: Any, reduction: int, ignored: int, smoothing: float
) -> Any:
    axis = min(logits.ndim - 1, 1)
    scores = logits.log_softmax(axis)
    if not target.is_floating_point():
        return _nll_loss(scores, target, weight, reduction, ignored, smoothing)
    target = target * (1 - smoothing) + smoothing / logits.shape[axis]
    return _reduced(-(scores * target * _per_class(weight, scores)).sum(axis), reduction)


@_defines("binary_cross_entropy_with_logits")
def _binary_cross_entropy_with_logits(
    logits: Any, target: Any, weight: Any, positive_weight: Any, reduction: int
) -> Any:
    factor = 1 if positive_weight is None else (positive_weight - 1) * target + 1
    losses = (1 - target) * logits - factor * aten.log_sigmoid(logits)
    return _reduced(losses if weight is None else losses * weight, reduction)


@_defines("binary_cross_entropy")
def _binary_cross_entropy(x: Any, target: Any, weight: Any, reduction: int) -> Any:
    """PyTorch bounds the logarithms, and bounds the slope in another way."""
    fixed = x.detach()
    losses = (target - 1) * (-fixed).log1p().clamp(min=-100) - target * fixed.log().clamp(min=-100)
    slope = (x - target) / (x * (1 - x)).clamp(min=1e-12)
    losses = losses + (x - fixed) * ((slope + slope.detach()) / 2)
    return _reduced(losses if weight is None else losses * weight, reduction)
