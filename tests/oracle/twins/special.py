"""Where PyTorch has no derivative of a function, its twin is the defining series or integral."""

import math

import numpy as np
import torch
from torch import Tensor, special
from torch.nn import functional

from twins import Twin


def nodes(end: float) -> tuple[Tensor, Tensor]:
    """And their weights, for an integral from 0 by Gauss's rule on each of 32 parts."""
    places, weights = map(torch.tensor, np.polynomial.legendre.leggauss(12))
    width = end / 32
    return ((torch.arange(32)[:, None] + (places + 1) / 2) * width).flatten(), weights.repeat(
        32
    ) * width / 2


def bessel_j1(x: Tensor) -> Tensor:
    t, weights = nodes(math.pi)
    return (t - x[:, None] * t.sin()).cos() @ weights / math.pi


def bessel_y0(x: Tensor) -> Tensor:
    (t, weights), (u, others) = nodes(math.pi), nodes(6)
    waves = (x[:, None] * t.sin()).sin() @ weights
    return (waves - 2 * (-x[:, None] * u.sinh()).exp() @ others) / math.pi


def bessel_k0(x: Tensor) -> Tensor:
    t, weights = nodes(6)
    return (-x[:, None] * t.cosh()).exp() @ weights


def igamma(a: Tensor, x: Tensor) -> list[Tensor]:
    ratios = x[..., None] / (a[..., None] + torch.arange(1, 120))
    lower = (a * x.log() - x - (a + 1).lgamma()).exp() * (1 + ratios.cumprod(-1).sum(-1))
    return [lower, 1 - lower]


def zeta(x: Tensor, q: Tensor) -> list[Tensor]:
    far = q + 2000
    rest = far ** (1 - x) / (x - 1) + far**-x / 2 + x * far ** (-x - 1) / 12
    return [((q[..., None] + torch.arange(2000)) ** -x[..., None]).sum(-1) + rest]


def scatter_reduce(x: Tensor, updates: Tensor, indices: Tensor) -> list[Tensor]:
    is_own = indices[:, None] == torch.arange(3)[:, None]
    product = x * torch.where(is_own, updates[:, None], 1).prod(-1)
    mean, largest, smallest = (
        x.scatter_reduce(1, indices, updates, name, include_self=name == "amax")
        for name in ("mean", "amax", "amin")
    )
    return [mean, product, largest, smallest]


def embedding_bag(table: Tensor, weights: Tensor, ids: Tensor) -> list[Tensor]:
    """PyTorch's own has no forward mode."""
    rows, empty, bags = table[ids], table.new_zeros(2), [slice(0, 3), slice(3, 5)]
    counts = (ids != 1)[:, None]
    means = [(rows * counts)[bag].sum(0) / counts[bag].sum().clamp(min=1) for bag in bags]
    sums = [weights[bag] @ rows[bag] for bag in bags]
    return [torch.stack([*each, empty]) for each in (means, sums, [rows[b].amax(0) for b in bags])]


def grid_sample(x: Tensor, grid: Tensor) -> list[Tensor]:
    """Likewise. A linear read is a sum over all pixels, with weights in the shape of a tent."""
    across, down = (
        (1 - (((grid[0, :, i, None] + 1) * size - 1) / 2 - torch.arange(size)).abs()).relu()
        for i, size in enumerate((4, 3))
    )
    numbered = torch.arange(12.0, dtype=x.dtype).view(1, 1, 3, 4)
    nearest = functional.grid_sample(numbered, grid[None].detach(), "nearest", "reflection", True)
    return [
        torch.einsum("nchw,ph,pw->ncp", x, down, across),
        x.flatten(2)[..., nearest.long().flatten()],
    ]


def ctc_loss(x: Tensor, targets: Tensor, less: Tensor) -> list[Tensor]:
    """Likewise. It is the sum over all paths that spell the target."""
    paths = torch.cartesian_prod(*[torch.arange(4)] * 6)
    is_read = torch.arange(6) < (6 - less)[:, None, None]
    is_label = (paths != 0) & (paths != functional.pad(paths, (1, -1))) & is_read
    spelled = (paths * is_label * 4 ** (is_label.cumsum(-1) - 1).clamp(min=0)).sum(-1)
    wanted = targets[:, 0] + 4 * targets[:, 1] * less
    chosen = x.log_softmax(-1).permute(1, 0, 2)[:, torch.arange(6), paths]
    return [-(chosen.sum(-1).exp() * (spelled == wanted[:, None])).sum(-1).log()]


def narrow_arithmetic(a: Tensor, b: Tensor) -> list[Tensor]:
    wrapped = [a + b, a - b, a * b, a // (b | 1), a % (b | 1), -a, a.abs(), a.square(), a ^ b]
    ordered = [a < b, a.maximum(b), a.amin(1), a.sum(1), a.sort()[0]]
    return [*wrapped, *ordered, a.double(), a * b.byte()]


def narrow_integers(x: Tensor, wide: Tensor, indices: Tensor) -> list[Tensor]:
    """Plait saturates where PyTorch's result is undefined."""
    sums = [x.to(t).scatter_add(1, indices.long(), wide.to(t)) for t in (torch.int8, torch.int16)]
    casts = [(wide / 512).clamp(-128, 127).char(), (wide / 2).clamp(-32768, 32767).short()]
    return [*sums, *casts, x @ x.T]


TWINS: dict[str, Twin] = {
    "gammas": lambda a, b: [a.lgamma(), b.lgamma(), a.polygamma(2)],
    "igamma": igamma,
    "zeta": zeta,
    "normal_tails": lambda x, p: [
        special.erfcx(x),
        special.log_ndtr(-x),
        special.ndtri(p),
        x.sinc(),
    ],
    "bessel_j": lambda x: [bessel_j1(x)],
    "bessel_y": lambda x: [bessel_y0(x)],
    "modified_bessel": lambda x: [special.i1e(x), bessel_k0(x)],
    "running_extremes": lambda x: [x.cummax(1)[0], x.cummin(0)[1], x.exp().cumsum(-1).log()],
    "searchsorted": lambda steps, x: [
        torch.searchsorted(steps.cumsum(1), x),
        torch.searchsorted(torch.arange(6), x.floor(), right=True),
    ],
    "scatter_reduce": scatter_reduce,
    "embedding_bag": embedding_bag,
    "grid_sample": grid_sample,
    "ctc_loss": ctc_loss,
    "i16_arithmetic": narrow_arithmetic,
    "i8_arithmetic": narrow_arithmetic,
    "narrow_integers": narrow_integers,
}
