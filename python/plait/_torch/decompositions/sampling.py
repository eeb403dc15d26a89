"""Reading an image or a volume at the points of a grid."""

import functools
import itertools
import math
import operator
from typing import Any

import torch

from plait._torch.decompositions.registry import defines

_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)
_CUBIC_SHARPNESS = -0.75


def _padded(places: Any, size: int, padding: int, aligns_corners: bool) -> Any:
    """Brings places inside, unless the padding is zeros. At the border they have no slope."""
    if padding == _ZEROS:
        return places
    low, span = (0, size - 1) if aligns_corners else (-0.5, size)
    if padding == _REFLECTION and span:
        phase = torch.where(places < low, low - places, places - low) % (2 * span)
        places = torch.where(phase < span, phase, 2 * span - phase) + low
    return torch.where(places <= 0, 0, torch.where(places >= size - 1, size - 1, places))


def _cubic_weights(share: Any) -> list[Any]:
    a = _CUBIC_SHARPNESS
    near = [((a + 2) * x - (a + 3)) * x * x + 1 for x in (share, 1 - share)]
    far = [((a * x - 5 * a) * x + 8 * a) * x - 4 * a for x in (share + 1, 2 - share)]
    return [far[0], *near, far[1]]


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
    return [(pad(before + i), weight) for i, weight in enumerate(_cubic_weights(share), -1)]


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
