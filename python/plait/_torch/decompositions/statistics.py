"""Order statistics, histograms and covariances."""

import functools
import math
from typing import Any

import torch

from plait._torch import internals
from plait._torch.decompositions.registry import defines


def _chosen(x: Any, axis: int, places: Any, keep: bool) -> Any:
    """The values at `places`, which has one element along the axis, and those places."""
    found = x.gather(axis, places), places
    return found if keep else [each.squeeze(axis) for each in found]


@defines("kthvalue", in_own_type=True)
def _kthvalue(x: Any, k: int, axis: int, keep: bool) -> Any:
    x = torch.atleast_1d(x)
    return _chosen(x, axis, x.argsort(axis).narrow(axis, k - 1, 1), keep)


def _median(skips_nans: bool, x: Any, axis: int, keep: bool) -> Any:
    """The lower of two. NaNs are sorted last."""
    x = torch.atleast_1d(x)
    size, numbers = x.shape[axis], (~x.isnan()).sum(axis, True)
    if skips_nans:
        ranks = (torch.where(numbers == 0, size, numbers) - 1) // 2
    else:
        ranks = torch.where(numbers < size, numbers, (numbers - 1) // 2)
    return _chosen(x, axis, x.argsort(axis).gather(axis, ranks), keep)


def _median_of_all(skips_nans: bool, x: Any) -> Any:
    """Unlike along an axis, equal values share the gradient."""
    if not x.numel():
        return x.sum() + math.nan if x.is_floating_point() else NotImplemented
    median = _median(skips_nans, x.detach().flatten(), 0, False)[0]
    if not x.is_floating_point():
        return median
    is_tied = (x == median) | (x.isnan() & median.isnan())
    anchor = torch.where(median.isfinite(), median, 0)
    return anchor - torch.where(is_tied, anchor - x, 0).sum() / is_tied.sum()


for _name, _skips_nans in (("median", False), ("nanmedian", True)):
    defines(_name)(functools.partial(_median_of_all, _skips_nans))
    defines(f"{_name}.dim", in_own_type=True)(functools.partial(_median, _skips_nans))


@defines("mode", in_own_type=True)
def _mode(x: Any, axis: int, keep: bool) -> Any:
    """The smallest of the most frequent values, at its last place."""
    x = torch.atleast_1d(x)
    values, order = x.transpose(axis, -1).sort()
    places = torch.arange(values.shape[-1], device=x.device)
    starts = torch.where(values != values.roll(1, -1), places, 0).cummax(-1)[0]
    last = order.gather(-1, (places - starts).argmax(-1, True))
    return _chosen(x, axis, last.transpose(axis, -1), keep)


def _quantile(
    skips_nans: bool, x: Any, q: Any, axis: int | None, keep: bool, interpolation: str
) -> Any:
    q = q if isinstance(q, torch.Tensor) else x.new_full((), q)
    internals.ASSERT(((q >= 0) & (q <= 1)).all(), "a quantile is not between 0 and 1")
    shape = [*q.shape, *x.sum(axis, keep).shape]
    values = (x.flatten() if axis is None or not x.ndim else x.movedim(axis, -1)).sort()[0]
    size, numbers = values.shape[-1], (~values.isnan()).sum(-1, True)
    ranks = (q * (numbers - 1).to(q.dtype)).clamp(min=0)
    ranks = ranks if skips_nans else torch.where(numbers < size, size - 1, ranks)
    rounding = {"higher": torch.ceil, "nearest": torch.round}.get(interpolation, torch.floor)
    result = values.gather(-1, rounding(ranks).long())
    if interpolation in ("linear", "midpoint"):
        share = ranks - ranks.floor() if interpolation == "linear" else 0.5
        result = result.lerp(values.gather(-1, ranks.ceil().long()), share)
    return result.movedim(-1, 0).reshape(shape)


defines("quantile quantile.scalar")(functools.partial(_quantile, False))
defines("nanquantile nanquantile.scalar")(functools.partial(_quantile, True))


@defines("histc")
def _histc(x: Any, bins: int, low: Any, high: Any) -> Any:
    dtype, x = x.dtype, x.detach().flatten()
    if low == high and x.numel():
        low, high = x.aminmax()
        internals.ASSERT(low.isfinite() & high.isfinite(), "the range of histc is not finite")
        margin = (low == high).to(dtype)
        low, high = low - margin, high + margin
    elif x.is_floating_point():
        low, high = x.new_full((), low), x.new_full((), high)
    is_inside = (x >= low) & (x <= high)
    scaled = (x - low) * bins
    places = scaled / (high - low) if x.is_floating_point() else scaled // (high - low)
    places = torch.where(is_inside, places, 0).long().clamp(max=bins - 1)
    return places.new_zeros(bins).index_add(0, places, is_inside.long()).to(dtype)


@defines("cov")
def _cov(x: Any, correction: int, fweights: Any, aweights: Any) -> Any:
    x = torch.atleast_2d(x * 1.0)
    weights = x.new_ones(x.shape[1])
    for given in (fweights, aweights):
        if given is not None:
            weights = weights * given
            is_valid = (given >= 0).all() & ((weights.sum() > 0) | (not x.shape[1]))
            internals.ASSERT(is_valid, "the weights of cov are negative, or all 0")
    total = weights.sum()
    centred = x - (x * weights).sum(1, True) / total
    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    return (centred @ (centred * weights).T / (total - lost).relu()).squeeze()


@defines("corrcoef")
def _corrcoef(x: Any) -> Any:
    covariance = _cov(x, 1, None, None)
    if not covariance.ndim:
        return covariance / covariance
    deviations = covariance.diagonal().sqrt()
    return (covariance / deviations[:, None] / deviations).clamp(-1, 1)
