#!/usr/bin/env python3
"""Times gradients at neighbouring sizes, odd ones too, and compares the cost of an element.

An element's cost is the time over the arithmetic that the size asks for. The exit status is 1 if a
neighbour's is more than a quarter above that of the round size.
"""

import argparse
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from imported_workloads import Call
from serving import steady_ms
from torch import Tensor, nn
from torch.nn import functional

import plait

LIMIT = 1.25


def encoder(batch: int, length: int, width: int) -> Call:
    layer = nn.TransformerEncoderLayer(
        width, width // 64, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
    )
    return _mean_square, [layer, torch.randn(batch, length, width)]


def bottleneck(batch: int, side: int, width: int) -> Call:
    def unit(inputs: int, outputs: int, window: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, window, padding=window // 2, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

    units = unit(64, width, 1), unit(width, width, 3), unit(width, 4 * width, 1)
    return _mean_square, [nn.Sequential(*units), torch.randn(batch, 64, side, side)]


def classifier(rows: int, width: int, classes: int) -> Call:
    def loss(model: Any, x: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(model(x), labels)

    hidden = nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width), nn.LayerNorm(width)
    model = nn.Sequential(*hidden, nn.Linear(width, classes))
    return loss, [model, torch.randn(rows, width), torch.randint(classes, (rows,))]


def _mean_square(model: Any, x: Tensor) -> Tensor:
    return model(x).float().square().mean()


Sizes = tuple[int, int, int]


@dataclass(frozen=True)
class Family:
    make: Callable[[int, int, int], Call]
    autocast: bool
    work: Callable[[int, int, int], float]
    sizes: list[Sizes]  # the round one first


FAMILIES = {
    "encoder": Family(
        encoder,
        True,
        lambda batch, length, width: batch * length * width * (6 * width + length),
        [(16, 512, 768), (17, 512, 768), (15, 509, 768), (16, 513, 768), (16, 512, 780)],
    ),
    "bottleneck": Family(
        bottleneck,
        True,
        lambda batch, side, width: batch * side * side * width * (64 + 13 * width),
        [(64, 28, 128), (67, 28, 128), (61, 29, 128), (64, 28, 136), (64, 28, 126)],
    ),
    "classifier": Family(
        classifier,
        True,
        lambda rows, width, classes: rows * width * (2 * width + classes),
        [(16384, 512, 1000), (16381, 512, 1000), (16384, 513, 1000), (16384, 512, 1001)],
    ),
    "classifier in f32": Family(
        classifier,
        False,
        lambda rows, width, classes: rows * width * (2 * width + classes),
        [(65536, 128, 16), (65521, 128, 16), (65536, 127, 16), (65536, 130, 16), (65536, 128, 17)],
    ),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--numerics", default="exact", choices=["exact", "relaxed"])
    cli = parser.parse_args()
    has_cliff = False
    for name, family in FAMILIES.items():
        with torch.device("cuda"):
            calls = [family.make(*sizes) for sizes in family.sizes]
        graphs = [plait.from_torch(function, *args) for function, args in calls]
        graphs = [(graph.autocast("bf16") if family.autocast else graph).grad() for graph in graphs]
        build = partial(
            plait.Graph.compile, device="cuda", numerics=cli.numerics, defer_errors=True
        )
        with ThreadPoolExecutor() as pool:
            programs = list(pool.map(build, graphs))
        costs = []
        for sizes, program, (_, args) in zip(family.sizes, programs, calls, strict=True):
            ms = steady_ms(partial(program, *args), torch.cuda.synchronize, 0.02)
            costs.append(ms / family.work(*sizes))
            ratio = costs[-1] / costs[0]
            has_cliff |= ratio > LIMIT
            print(f"{name:18}{sizes!s:22}{ms:8.3f} ms{ratio:6.2f}", flush=True)
    return int(has_cliff)


if __name__ == "__main__":
    sys.exit(main())
