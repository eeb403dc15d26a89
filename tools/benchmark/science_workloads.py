"""Losses from science, in ordinary PyTorch. Each module maps its data to a scalar."""

import itertools
import math
from collections.abc import Callable

import torch
from frameworks import Tensor
from torch import nn
from torch.nn import functional

Workload = tuple[nn.Module, list[Tensor]]


def mlp(sizes: list[int], activation: Callable[[], nn.Module]) -> nn.Module:
    layers = [x for pair in itertools.pairwise(sizes) for x in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def slope(y: Tensor, x: Tensor) -> Tensor:
    return torch.autograd.grad(y, x, torch.ones_like(y), create_graph=True)[0]


class Burgers(nn.Module):  # type: ignore[misc]
    """A physics-informed network for u_t + u u_x = nu u_xx."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.net = mlp([2, *[width] * 4, 1], nn.Tanh)

    def forward(self, x: Tensor, t: Tensor, edge: Tensor, edge_values: Tensor) -> Tensor:
        x, t = x.detach().requires_grad_(), t.detach().requires_grad_()
        u = self.net(torch.cat([x, t], 1))
        u_x = slope(u, x)
        residual = slope(u, t) + u * u_x - 0.01 / math.pi * slope(u_x, x)
        return residual.square().mean() + functional.mse_loss(self.net(edge), edge_values)


def pinn(small: bool) -> Workload:
    points, width = (16, 8) if small else (32768, 128)
    edge = functional.pad(torch.rand(points // 8, 1) * 2 - 1, [0, 1])
    inside = [torch.rand(points, 1) * 2 - 1, torch.rand(points, 1)]
    return Burgers(width), [*inside, edge, -torch.sin(math.pi * edge[:, :1])]


class Critic(nn.Module):  # type: ignore[misc]
    """The critic's loss in a Wasserstein GAN with a gradient penalty, on images of 32 x 32."""

    def __init__(self, width: int) -> None:
        super().__init__()
        pairs = itertools.pairwise([3, width, 2 * width, 4 * width])
        layers = [x for pair in pairs for x in (nn.Conv2d(*pair, 4, 2, 1), nn.LeakyReLU(0.2))]
        self.net = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * width, 1))

    def forward(self, real: Tensor, fake: Tensor, share: Tensor) -> Tensor:
        mixed = (share * real + (1 - share) * fake).requires_grad_()
        steepness = slope(self.net(mixed), mixed).flatten(1).norm(dim=1)
        return self.net(fake).mean() - self.net(real).mean() + 10 * (steepness - 1).square().mean()


def gradient_penalty(small: bool) -> Workload:
    batch, width = (2, 2) if small else (64, 128)
    real, fake = torch.randn(2, batch, 3, 32, 32)
    return Critic(width), [real.clone(), fake / 2, torch.rand(batch, 1, 1, 1)]


class GaussianProcess(nn.Module):  # type: ignore[misc]
    """The negative marginal likelihood, for a squared exponential kernel."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.log_lengths = nn.Parameter(torch.zeros(features))
        self.log_variance = nn.Parameter(torch.zeros(()))
        self.log_noise = nn.Parameter(torch.full((), -2.0))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        x = x / self.log_lengths.exp()
        squares = x.square().sum(1)
        distances = squares[:, None] + squares - 2 * x @ x.T
        noise = self.log_noise.exp() * torch.eye(len(x), dtype=x.dtype, device=x.device)
        factor = torch.linalg.cholesky((self.log_variance - distances / 2).exp() + noise)
        fit = (y * torch.cholesky_solve(y, factor)).sum() / 2
        return (fit + factor.diagonal().log().sum()) / len(x) + math.log(2 * math.pi) / 2


def gaussian_process(small: bool) -> Workload:
    points, features = (12, 3) if small else (2048, 8)
    x = torch.randn(points, features)
    return GaussianProcess(features), [x, x.sum(1, keepdim=True).sin()]


class SpectralConvolution(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, modes: int) -> None:
        super().__init__()
        self.modes = modes
        self.low, self.high = (
            nn.Parameter(torch.rand(width, width, modes, modes, dtype=torch.cfloat) / width)
            for _ in range(2)
        )

    def forward(self, x: Tensor) -> Tensor:
        spectrum, m = torch.fft.rfft2(x), self.modes
        mixed = torch.zeros(spectrum.shape, dtype=spectrum.dtype, device=x.device)
        mixed[:, :, :m, :m] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, :m, :m], self.low)
        mixed[:, :, -m:, :m] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, -m:, :m], self.high)
        return torch.fft.irfft2(mixed, s=x.shape[-2:])


class FourierOperator(nn.Module):  # type: ignore[misc]
    """A Fourier neural operator on a grid, with the relative error as its loss."""

    def __init__(self, width: int, modes: int, depth: int) -> None:
        super().__init__()
        self.lift = nn.Linear(3, width)
        self.spectral = nn.ModuleList(SpectralConvolution(width, modes) for _ in range(depth))
        self.local = nn.ModuleList(nn.Conv2d(width, width, 1) for _ in range(depth))
        self.project = mlp([width, 4 * width, 1], nn.GELU)

    def forward(self, fields: Tensor, solution: Tensor) -> Tensor:
        x = self.lift(fields).permute(0, 3, 1, 2)
        for spectral, local in zip(self.spectral, self.local, strict=True):
            x = functional.gelu(spectral(x) + local(x))
        error = self.project(x.permute(0, 2, 3, 1)) - solution
        return (error.flatten(1).norm(dim=1) / solution.flatten(1).norm(dim=1)).mean()


def fourier_operator(small: bool) -> Workload:
    batch, side, width, modes, depth = (2, 6, 3, 2, 2) if small else (20, 128, 32, 12, 4)
    data = [torch.randn(batch, side, side, channels) for channels in (3, 1)]
    return FourierOperator(width, modes, depth), data


class Flow(nn.Module):  # type: ignore[misc]
    """The negative likelihood under affine couplings, each after an invertible matrix."""

    def __init__(self, features: int, width: int, depth: int) -> None:
        super().__init__()
        sizes = [features // 2, width, width, features]
        self.couplings = nn.ModuleList(mlp(sizes, nn.SiLU) for _ in range(depth))
        self.mixers = nn.ParameterList(
            torch.eye(features) + torch.randn(features, features) / features for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        log_volume = 0
        for mixer, coupling in zip(self.mixers, self.couplings, strict=True):
            kept, moved = (x @ mixer).chunk(2, 1)
            log_scale, shift = coupling(kept).chunk(2, 1)
            log_scale = log_scale.tanh()
            x = torch.cat([moved * log_scale.exp() + shift, kept], 1)
            log_volume = log_volume + log_scale.sum(1) + torch.linalg.slogdet(mixer).logabsdet
        prior = torch.distributions.Normal(x.new_zeros(()), x.new_ones(()))
        return -(prior.log_prob(x).sum(1) + log_volume).mean()


def normalizing_flow(small: bool) -> Workload:
    batch, features, width, depth = (5, 4, 6, 2) if small else (4096, 64, 512, 8)
    return Flow(features, width, depth), [torch.randn(batch, features)]


WORKLOADS: dict[str, Callable[[bool], Workload]] = {
    make.__name__: make
    for make in (pinn, gradient_penalty, gaussian_process, fourier_operator, normalizing_flow)
}
