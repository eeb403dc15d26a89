"""Reading an image or a volume between its pixels."""

import functools
import itertools
import math
import operator
from typing import Any

import torch

from plait._torch.decompositions.registry import defines

_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


def _padded(places: Any, size: int, padding: int, aligns_corners: bool) -> Any:
    """Brings places inside, unless the padding is zeros. At the border they have no slope."""
    if padding == _ZEROS:
        return places
    low, span = (0, size - 1) if aligns_corners else (-0.5, size)
    if padding == _REFLECTION and span:
        phase = torch.where(places < low, low - places, places - low) % (2 * span)
        places = torch.where(phase < span, phase, 2 * span - phase) + low
    return torch.where(places <= 0, 0, torch.where(places >= size - 1, size - 1, places))


def _near(x: Any, a: float = -0.75) -> Any:
    """Keys's cubic, for distances up to 1."""
    return ((a + 2) * x - (a + 3)) * x * x + 1


def _far(x: Any, a: float = -0.75) -> Any:
    """From 1 to 2."""
    return ((a * x - 5 * a) * x + 8 * a) * x - 4 * a


def _taps(grid: Any, size: int, mode: int, padding: int, aligns_corners: bool) -> list[Any]:
    """Along one axis: the whole places that are read, each with its weight."""
    places = (grid + 1) * ((size - 1) / 2) if aligns_corners else (grid + 1) * (size / 2) - 0.5
    pad = functools.partial(_padded, size=size, padding=padding, aligns_corners=aligns_corners)
    if mode == _NEAREST:
        return [(pad(places).round(), 1)]
    places = places if mode == _BICUBIC else pad(places)
    before = places.detach().floor()
    share = places - before
    if mode == _BILINEAR:
        return [(before, 1 - share), (before + 1, share)]
    weights = _far(share + 1), _near(share), _near(1 - share), _far(2 - share)
    return [(pad(before + i), weight) for i, weight in enumerate(weights, -1)]


@defines("grid_sampler grid_sampler_2d grid_sampler_3d")
def _grid_sample(x: Any, grid: Any, mode: int, padding: int, aligns_corners: bool) -> Any:
    sizes, points = x.shape[2:], grid.flatten(1, -2).unsqueeze(1)
    by_axis = []
    for axis, size in enumerate(sizes):
        taps = []
        for places, weight in _taps(points[..., -1 - axis], size, mode, padding, aligns_corners):
            is_inside = (places >= 0) & (places < size)
            offsets = torch.where(is_inside, places, 0).long() * math.prod(sizes[axis + 1 :])
            taps.append((offsets, is_inside, weight))
        by_axis.append(taps)
    flat, terms = x.flatten(2), []
    for corner in itertools.product(*by_axis):
        offsets, is_inside, weight = map(
            functools.reduce, (operator.add, operator.and_, operator.mul), zip(*corner, strict=True)
        )
        values = flat.gather(2, offsets.expand(-1, x.shape[1], -1))
        terms.append(torch.where(is_inside, values, 0) * weight)
    return functools.reduce(operator.add, terms).unflatten(2, grid.shape[1:-1])


@defines("affine_grid_generator")
def _affine_grid(theta: Any, shape: list[int], aligns_corners: bool) -> Any:
    def coordinates(size: int) -> Any:
        steps = torch.arange(size, dtype=theta.dtype, device=theta.device) * 2 - (size - 1)
        return steps / torch.sym_max(size - 1 if aligns_corners else size, 1)

    axes = torch.meshgrid(*map(coordinates, shape[2:]), indexing="ij")
    points = torch.stack([*reversed(axes), torch.ones_like(axes[0])], -1)
    return (points.flatten(0, -2) @ theta.mT).unflatten(1, shape[2:])


def _smoothed(x: Any, axis: int, new: int, ratio: float, is_cubic: bool) -> Any:
    """Resized by a filter that widens as the axis shrinks."""
    old, width = x.shape[axis], max(ratio, 1)
    reach = width * (2 if is_cubic else 1)
    centres = (torch.arange(new, dtype=torch.float64, device=x.device)[:, None] + 0.5) * ratio
    first = (centres - reach + 0.5).long().clamp(min=0)
    stop = (centres + reach + 0.5).long().clamp(max=old)
    places = first + torch.arange(2 * math.ceil(reach) + 1, device=x.device)
    gaps = ((places - centres + 0.5) / width).abs()
    weights = torch.where(gaps < 1, _near(gaps, -0.5), _far(gaps, -0.5)) if is_cubic else 1 - gaps
    weights = torch.where((places < stop) & (gaps * width < reach), weights, 0)
    weights = (weights / weights.sum(1, True)).to(x.dtype)
    taps = x.transpose(axis, -1)[..., torch.minimum(places, stop - 1)]
    return (torch.where(places < stop, taps, 0) * weights).sum(-1).transpose(axis, -1)


def _antialiased(
    is_cubic: bool, x: Any, sizes: list[int], aligns_corners: bool, *scales: float | None
) -> Any:
    if not x.is_floating_point() or not all(type(n) is int for n in (*x.shape[2:], *sizes)):
        return NotImplemented
    for axis, (old, new, scale) in enumerate(zip(x.shape[2:], sizes, scales, strict=True), 2):
        if aligns_corners:
            ratio = (old - 1) / (new - 1) if new > 1 else 0
        else:
            ratio = 1 / scale if scale else old / new
        if new != old:
            x = _smoothed(x, axis, new, ratio, is_cubic)
        elif old > 1 and ratio != 1:  # PyTorch's kernels do not agree on this.
            return NotImplemented
    return x


defines("_upsample_bilinear2d_aa")(functools.partial(_antialiased, False))
defines("_upsample_bicubic2d_aa")(functools.partial(_antialiased, True))
