"""Histograms. PyTorch gives them no gradient."""

import math
from typing import Any

import torch

from plait._torch import internals
from plait._torch.decompositions.general import evenly_spaced
from plait._torch.decompositions.registry import defines


def _even_edges(
    x: Any, count: int, bounds: list[float] | None, check: Any = internals.ASSERT
) -> Any:
    if bounds or not x.numel():
        low, high = (x.new_full((), bound) for bound in bounds or (0, 1))
    else:
        low, high = x.detach().aminmax()
        check(low.isfinite() & high.isfinite(), "the range of a histogram is not finite")
    margin = (low == high) / 2
    return evenly_spaced(low - margin, high + margin, count + 1, x.dtype, x.device).to(x.dtype)


def _counts(columns: list[Any], edges: list[Any], weight: Any, is_density: bool) -> Any:
    """A bin has its left edge, and the last one its right edge too."""
    shape = [each.shape[0] - 1 for each in edges]
    weight = torch.ones_like(columns[0]) if weight is None else weight.flatten()
    places = torch.zeros_like(weight, dtype=torch.int64)
    for x, own, count in zip(columns, edges, shape, strict=True):
        weight = torch.where((x >= own[0]) & (x <= own[-1]), weight, 0)
        places = places * count + (torch.searchsorted(own, x, right=True) - 1).clamp(0, count - 1)
    counts = weight.new_zeros(math.prod(shape)).index_add(0, places, weight).view(shape)
    if is_density:
        counts = counts / counts.sum()
        for axis, own in enumerate(edges):
            counts = counts / own.diff().view(-1, *[1] * (len(edges) - 1 - axis))
    return counts.detach()


@defines("histogram.bins_tensor")
def _histogram(x: Any, edges: Any, weight: Any, density: bool) -> Any:
    return _counts([x.flatten()], [edges], weight, density), edges.detach()


@defines("histogram.bin_ct")
def _even_histogram(x: Any, count: int, range: Any, weight: Any, density: bool) -> Any:
    return _histogram(x, _even_edges(x, count, range), weight, density)


def histogram_of_points(
    x: Any, bins: Any, bounds: Any, weight: Any, density: bool, check: Any
) -> Any:
    """What torch.histogramdd gives."""
    columns = [column.flatten() for column in x.unbind(-1)]
    bins = [bins] * len(columns) if isinstance(bins, int) else bins
    edges = [
        _even_edges(column, own, bounds and bounds[2 * i : 2 * i + 2], check)
        if isinstance(own, int)
        else own.detach().clone()
        for i, (column, own) in enumerate(zip(columns, bins, strict=True))
    ]
    return _counts(columns, edges, weight, density), edges
