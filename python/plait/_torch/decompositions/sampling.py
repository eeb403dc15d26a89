"""Grids for `grid_sample`, and resizing with antialiasing."""

import functools
import math
from typing import Any

import torch

from plait._torch.decompositions.registry import defines


def _near(x: Any, a: float = -0.5) -> Any:
    """Keys's cubic, for distances up to 1."""
    return ((a + 2) * x - (a + 3)) * x * x + 1


def _far(x: Any, a: float = -0.5) -> Any:
    """From 1 to 2."""
    return ((a * x - 5 * a) * x + 8 * a) * x - 4 * a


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
    weights = torch.where(gaps < 1, _near(gaps), _far(gaps)) if is_cubic else 1 - gaps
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
