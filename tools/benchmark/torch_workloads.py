"""The programs of workloads.cc in PyTorch, with their data."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.func import grad, vmap

Tensor = Any
Params = dict[str, Tensor]
Function = Callable[..., Any]


@dataclass(frozen=True)
class Workload:
    loss: Function
    transform: Callable[[Function], Function]
    half: Any  # the type for autocast
    arguments: dict[str, Any]  # on the CPU, in order, under their names in Plait's graph
    # For the relative L2 difference between two right float32 runs, on any tensor. Rounding can
    # flip a ReLU or the winner of a pooling window, which moves that sample's gradient by percents.
    float32_bound: float

    def without_autocast(self) -> Function:
        return self.transform(self.loss)

    def with_autocast(self, device: str) -> Function:
        def loss(*args: Any) -> Tensor:
            with torch.autocast(device, self.half):
                return self.loss(*args)

        return self.transform(loss)


SMOOTH_BOUND = 1e-4
PIECEWISE_BOUND = 1e-2


class Data:
    """Draws the same tensors in every run."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)

    def normal(self, *shape: int, scale: float = 1.0) -> Tensor:
        return torch.from_numpy(self.rng.standard_normal(shape, dtype=np.float32)) * scale

    def layer(self, name: str, *shape: int, bias: bool = True) -> Params:
        weight = {f"{name}.w": self.normal(*shape, scale=1 / math.sqrt(math.prod(shape[1:])))}
        return weight | ({f"{name}.b": self.normal(shape[0], scale=0.01)} if bias else {})

    def norm(self, name: str, width: int) -> Params:
        weight = 1 + self.normal(width, scale=0.01)
        return {f"{name}.w": weight, f"{name}.b": self.normal(width, scale=0.01)}

    def batch(self, size: int, channels: int, side: int) -> Params:
        images = self.normal(size, channels, side, side)
        return {"x": images, "y": torch.from_numpy(self.rng.integers(0, 10, size))}


def total(x: Tensor) -> Tensor:
    return x.sum(dtype=torch.promote_types(x.dtype, torch.float32))


def dense(p: Params, name: str, x: Tensor) -> Tensor:
    return F.linear(x, p[f"{name}.w"], p[f"{name}.b"])


def per_sample(model: Function, params: Params, batch: Params) -> Workload:
    return Workload(
        loss=lambda p, x, y: F.cross_entropy(model(p, x[None]), y[None]),
        transform=lambda loss: vmap(grad(loss), (None, 0, 0)),
        half=torch.bfloat16,
        arguments={"params": params, **batch},
        float32_bound=PIECEWISE_BOUND,
    )


def tiny_matmul(data: Data, small: bool) -> Workload:
    return Workload(
        loss=lambda x, y: total(torch.matmul(x, y)),
        transform=lambda loss: vmap(grad(loss)),
        half=torch.float16,
        arguments={"x": data.normal(4, 12, 5), "y": data.normal(4, 5, 12)},
        float32_bound=SMOOTH_BOUND,
    )


def conv_grad(data: Data, small: bool) -> Workload:
    p = data.layer("c", 33, 16, 3, 3)
    images = data.normal(2 if small else 20, 16, 50, 100)
    return Workload(
        loss=lambda x, w, b: total(torch.tanh(F.conv2d(x, w, b, 2))),
        transform=lambda loss: grad(loss, (0, 1, 2)),
        half=torch.float16,
        arguments={"x": images, "w": p["c.w"], "b": p["c.b"]},
        float32_bound=SMOOTH_BOUND,
    )


def cnn_per_sample(data: Data, small: bool) -> Workload:
    def model(p: Params, x: Tensor) -> Tensor:
        x = torch.relu(F.conv2d(x, p["c1.w"], p["c1.b"]))
        x = F.max_pool2d(torch.relu(F.conv2d(x, p["c2.w"], p["c2.b"])), 2)
        x = torch.relu(dense(p, "f1", x.reshape(x.shape[0], -1)))
        return dense(p, "f2", x)

    params = data.layer("c1", 32, 1, 3, 3) | data.layer("c2", 64, 32, 3, 3)
    params |= data.layer("f1", 128, 9216) | data.layer("f2", 10, 128)
    return per_sample(model, params, data.batch(2 if small else 256, 1, 28))


def resnet_per_sample(data: Data, small: bool) -> Workload:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    blocks = [(f"b{i}", widths[i], widths[i + 1]) for i in range(8)]

    def unit_params(name: str, cout: int, cin: int, window: int) -> Params:
        weight = data.layer(name, cout, cin, window, window, bias=False)
        return weight | data.norm(f"{name}.n", cout)

    def unit(p: Params, name: str, x: Tensor, stride: int, pad: int) -> Tensor:
        x = F.conv2d(x, p[f"{name}.w"], None, stride, pad)
        return F.group_norm(x, 32, p[f"{name}.n.w"], p[f"{name}.n.b"])

    def model(p: Params, x: Tensor) -> Tensor:
        x = torch.relu(unit(p, "stem", x, 1, 1))
        for b, cin, cout in blocks:
            h = torch.relu(unit(p, f"{b}.1", x, cout // cin, 1))
            skip = x if cin == cout else unit(p, f"{b}.s", x, 2, 0)
            x = torch.relu(unit(p, f"{b}.2", h, 1, 1) + skip)
        return dense(p, "fc", x.mean((2, 3)))

    params = unit_params("stem", 64, 3, 3) | data.layer("fc", 10, 512)
    for b, cin, cout in blocks:
        params |= unit_params(f"{b}.1", cout, cin, 3) | unit_params(f"{b}.2", cout, cout, 3)
        if cin != cout:
            params |= unit_params(f"{b}.s", cout, cin, 1)
    return per_sample(model, params, data.batch(2 if small else 128, 3, 32))


WORKLOADS = {w.__name__: w for w in (tiny_matmul, conv_grad, cnn_per_sample, resnet_per_sample)}
