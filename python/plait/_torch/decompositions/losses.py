"""Losses with the options that Plait's own lack."""

from typing import Any

import torch

from plait._torch import internals
from plait._torch.decompositions.registry import defines
from plait._torch.ir.nodes import aten

_BCE_EPSILON = 9.999999960041972e-13  # 1e-12 in f32


def _reduced(losses: Any, reduction: int) -> Any:
    return (losses, losses.mean(), losses.sum())[reduction]


def _per_class(weight: Any, scores: Any) -> Any:
    return 1 if weight is None else weight.reshape(-1, *[1] * (scores.ndim - 2))


@defines("nll_loss_nd")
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
        losses = (1 - smoothing) * losses - smoothing * (scores * _per_class(weight, scores)).mean(
            axis
        )
    losses = torch.where(counts, losses, 0)
    return losses.sum() / weights.sum() if reduction == 1 else _reduced(losses, reduction)


@defines("cross_entropy_loss")
def _cross_entropy(
    logits: Any, target: Any, weight: Any, reduction: int, ignored: int, smoothing: float
) -> Any:
    axis = min(logits.ndim - 1, 1)
    scores = logits.log_softmax(axis)
    if not target.is_floating_point():
        return _nll_loss(scores, target, weight, reduction, ignored, smoothing)
    target = target * (1 - smoothing) + smoothing / logits.shape[axis]
    return _reduced(-(scores * target * _per_class(weight, scores)).sum(axis), reduction)


@defines("binary_cross_entropy_with_logits")
def _binary_cross_entropy_with_logits(
    logits: Any, target: Any, weight: Any, positive_weight: Any, reduction: int
) -> Any:
    factor = 1 if positive_weight is None else (positive_weight - 1) * target + 1
    losses = (1 - target) * logits - factor * aten.log_sigmoid(logits)
    return _reduced(losses if weight is None else losses * weight, reduction)


@defines("binary_cross_entropy")
def _binary_cross_entropy(x: Any, target: Any, weight: Any, reduction: int) -> Any:
    """PyTorch bounds the logarithms, and bounds the slope in another way."""
    is_valid = (x >= 0) & (x <= 1) & (target >= 0) & (target <= 1)
    internals.ASSERT(is_valid.all(), "an operand of binary_cross_entropy is not between 0 and 1")
    fixed = x.detach()
    losses = (target - 1) * (-fixed).log1p().clamp(min=-100) - target * fixed.log().clamp(min=-100)
    slope = (x - target) / (x * (1 - x)).clamp(min=_BCE_EPSILON)
    losses = losses + (x - fixed) * ((slope + slope.detach()) / 2)
    return _reduced(losses if weight is None else losses * weight, reduction)


@defines("multi_margin_loss")
def _multi_margin_loss(
    x: Any, labels: Any, power: int, margin: float, weight: Any, reduction: int
) -> Any:
    column = labels.reshape(*x.shape[:-1], 1) if x.ndim else labels.reshape(1)
    x = torch.atleast_1d(x)
    gaps = margin - x.gather(-1, column) + x
    counts = (gaps > 0) & (torch.arange(x.shape[-1], device=x.device) != column)
    losses = torch.where(counts, gaps, 0) ** power
    losses = losses if weight is None else losses * weight[column]
    return _reduced(losses.mean(-1).reshape(labels.shape), reduction)


@defines("multilabel_margin_loss")
def _multilabel_margin_loss(x: Any, labels: Any, reduction: int) -> Any:
    """An example's labels end before the first negative one."""
    x, labels = torch.atleast_1d(x, labels)
    is_label = (labels < 0).cumsum(-1) == 0
    labels = torch.where(is_label, labels, 0)
    is_other = torch.zeros_like(labels).scatter_add(-1, labels, is_label.long()) == 0
    gaps = 1 - x.gather(-1, labels).unsqueeze(-1) + x.unsqueeze(-2)
    counts = (gaps > 0) & is_label.unsqueeze(-1) & is_other.unsqueeze(-2)
    return _reduced(torch.where(counts, gaps, 0).sum(-2).mean(-1), reduction)
