#!/usr/bin/env python3
"""Times plain formulas on per-sample gradients against the same results from factors, by hand.

The model is a stack of residual layers in bf16, or for the Laplacian an MLP in f32. Plait gets the
formula, and `torch.compile` with CUDA graphs gets the version by hand. The exit status is 1 if
their results differ by over 3%.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from serving import steady_ms
from torch import Tensor

import plait

TOLERANCE = 0.03


@dataclass(frozen=True)
class Reader:
    """Of one layer. Both take `side`, a matrix of the weight's shape."""

    plain: Callable[[Tensor, Tensor], Tensor]  # of the gradients
    by_hand: Callable[[Tensor, Tensor, Tensor], Tensor]  # of the inputs and the outputs' gradients
    batch: int = 64
    tokens: int = 128


def _kernel_by_hand(a: Tensor, g: Tensor, _: Tensor) -> Tensor:
    rows, columns = a.flatten(0, 1), g.flatten(0, 1)
    pairs = (rows @ rows.T).float() * (columns @ columns.T)
    return pairs.view(*a.shape[:2], *a.shape[:2]).sum((1, 3))


READERS = {
    "projection": Reader(
        lambda g, side: side[:32] @ g @ side[-32:].T,
        lambda a, g, side: (a @ side[:32].T).mT @ (g @ side[-32:].T),
    ),
    "influence": Reader(
        lambda g, side: (g * side).sum((1, 2)),
        lambda a, g, side: ((a @ side).float() * g).sum((1, 2)),
    ),
    "ntk": Reader(lambda g, _: g.flatten(1) @ g.flatten(1).T, _kernel_by_hand, 512, 4),
    "fisher": Reader(
        lambda g, _: (g * g).sum(0),
        lambda a, g, _: a[:, 0].square().T @ g[:, 0].square(),
        4096,
        1,
    ),
}


def loss(weights: list[Tensor], x: Tensor, offsets: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Also gives each layer's input. The gradient by an offset is that by the layer's output."""
    inputs = []
    for layer, weight in enumerate(weights):
        inputs.append(x)
        y = x @ weight
        x = x + torch.nn.functional.gelu(y + offsets[layer] if offsets else y)
    return x.float().square().mean((-2, -1)).sum(), inputs


def plain(reader: Reader, weights: list[Tensor], xs: Tensor, side: Tensor) -> Tensor:
    with torch.autocast(xs.device.type, torch.bfloat16):
        gradient = torch.func.grad(lambda weights, x: loss(weights, x, [])[0])
        gradients = torch.func.vmap(gradient, (None, 0))(weights, xs)
        return torch.stack([reader.plain(g, side).float() for g in gradients])


def by_hand(reader: Reader, weights: list[Tensor], xs: Tensor, side: Tensor) -> Tensor:
    with torch.autocast(xs.device.type, torch.bfloat16):
        zeros = [torch.zeros_like(xs, dtype=torch.bfloat16) for _ in weights]
        gradients, inputs = torch.func.grad(partial(loss, weights, xs), has_aux=True)(zeros)
        layers = zip(inputs, gradients, strict=True)
        return torch.stack([reader.by_hand(a, g, side).float() for a, g in layers])


def network(weights: list[Tensor], x: Tensor) -> Tensor:
    for weight in weights:
        x = torch.tanh(x @ weight)
    return x.sum()


def laplacian(weights: list[Tensor], xs: Tensor) -> Tensor:
    def curvature(x: Tensor, v: Tensor) -> Tensor:
        slope = torch.func.grad(partial(network, weights))
        return torch.func.grad(lambda x: slope(x) @ v)(x) @ v

    directions = torch.eye(xs.shape[1], device=xs.device)
    return torch.func.vmap(torch.func.vmap(curvature, (None, 0)), (0, None))(xs, directions).sum(1)


def forward_laplacian(weights: list[Tensor], x: Tensor) -> Tensor:
    tangents, total = torch.eye(x.shape[1], device=x.device), torch.zeros_like(x)
    for weight in weights:
        x, tangents = torch.tanh(x @ weight), tangents @ weight
        slope = 1 - x * x
        total = slope * (total @ weight - 2 * x * tangents.square().sum(-2))
        tangents = tangents * slope[:, None]
    return total.sum(1)


def compare(name: str, device: str, width: int) -> bool:
    on_gpu = device == "cuda"
    torch.manual_seed(0)
    formula: Callable[..., Tensor]
    trick: Callable[..., Tensor]
    args: tuple[Any, ...]
    with torch.device(device):
        if reader := READERS.get(name):
            formula, trick = partial(plain, reader), partial(by_hand, reader)
            weights = [torch.randn(width, width) / width**0.5 for _ in range(8)]
            args = (
                weights,
                torch.randn(reader.batch, reader.tokens, width),
                torch.randn(width, width),
            )
        else:
            formula, trick, side = laplacian, forward_laplacian, width // 4
            weights = [torch.randn(rows, side) / rows**0.5 for rows in (48, side, side, side)]
            args = weights, torch.randn(width, 48)
    graph = plait.from_torch(lambda args: formula(*args), args)
    ours = partial(graph.compile(device, numerics="relaxed", defer_errors=True), args)
    for x in (*weights, *args[1:]):
        torch._dynamo.mark_static_address(x)  # or each replay would copy it
    compiled = torch.compile(trick, mode="reduce-overhead", dynamic=False, disable=not on_gpu)

    def theirs() -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        return compiled(*args)

    expected = theirs().clone()
    distance = float((ours() - expected).norm() / expected.norm())
    wait = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize
    mine, peer = (steady_ms(step, wait, 0.1) for step in (ours, theirs))
    print(f"{name:12}{mine:8.3f} ms, by hand{peer:8.3f} ms, distance {distance:.1e}", flush=True)
    return distance <= TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*READERS, "laplacian"]
    parser.add_argument("--readers", nargs="+", choices=names, default=names)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--width", type=int, default=1024)
    cli = parser.parse_args()
    agreed = [compare(name, cli.device, cli.width) for name in cli.readers]
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
