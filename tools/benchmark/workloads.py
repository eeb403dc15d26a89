"""The programs of workloads.cc for the peers. Each takes the operations of frameworks.py."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import inputs
from frameworks import Function, Tensor

Ops = Any  # Torch or Jax
Params = dict[str, Tensor]
Model = Callable[[Ops, Params, Tensor], Tensor]  # gives one row of logits for each label


def dense(o: Ops, p: Params, name: str, x: Tensor) -> Tensor:
    return o.linear(x, p[f"{name}.w"], p[f"{name}.b"])


def mlp(o: Ops, p: Params, x: Tensor) -> Tensor:
    return dense(o, p, "3", o.gelu(dense(o, p, "2", o.gelu(dense(o, p, "1", x)))))


def cnn(o: Ops, p: Params, x: Tensor) -> Tensor:
    x = o.relu(o.conv(x, p["c1.w"], p["c1.b"]))
    x = o.max_pool(o.relu(o.conv(x, p["c2.w"], p["c2.b"])))
    return dense(o, p, "f2", o.relu(dense(o, p, "f1", x.reshape(x.shape[0], -1))))


def resnet(o: Ops, p: Params, x: Tensor) -> Tensor:
    def unit(name: str, x: Tensor, stride: int, pad: int) -> Tensor:
        x = o.conv(x, p[f"{name}.w"], None, stride, pad)
        return o.group_norm(x, 32, p[f"{name}.n.w"], p[f"{name}.n.b"])

    x = o.relu(unit("stem", x, 1, 1))
    for block, width_in, width_out in inputs.RESNET_BLOCKS:
        h = o.relu(unit(f"{block}.1", x, width_out // width_in, 1))
        skip = x if width_in == width_out else unit(f"{block}.s", x, 2, 0)
        x = o.relu(unit(f"{block}.2", h, 1, 1) + skip)
    return dense(o, p, "fc", x.mean((2, 3)))


def gpt2(o: Ops, p: Params, ids: Tensor) -> Tensor:
    def norm(name: str, x: Tensor) -> Tensor:
        return o.layer_norm(x, p[f"{name}.w"], p[f"{name}.b"])

    n, t = ids.shape
    x = o.embedding(p["wte"], ids) + p["wpe"][:t]
    for i in range(len([name for name in p if name.endswith("qkv.w")])):
        qkv = dense(o, p, f"{i}.qkv", norm(f"{i}.n1", x)).reshape(n, t, 3, 12, 64)
        mixed = o.causal_attention(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2])
        x = x + dense(o, p, f"{i}.out", mixed.reshape(n, t, 768))
        x = x + dense(o, p, f"{i}.down", o.gelu(dense(o, p, f"{i}.up", norm(f"{i}.n2", x))))
    return o.linear(norm("nf", x), p["wte"]).reshape(n * t, -1)


def over_batch(model: Model, o: Ops) -> Any:
    def loss(p: Params, x: Tensor, y: Tensor) -> Tensor:
        return o.cross_entropy(model(o, p, x), y.reshape(-1))

    return o.grad(o.autocast(loss, "bfloat16"))


def per_sample(model: Model, o: Ops) -> Any:
    def loss(p: Params, x: Tensor, y: Tensor) -> Tensor:
        return o.cross_entropy(model(o, p, x[None]), y.reshape(-1))

    return o.vmap(o.grad(o.autocast(loss, "bfloat16")), (None, 0, 0))


def clipped_sum(model: Model, o: Ops) -> Any:
    each = per_sample(model, o)

    def step(p: Params, x: Tensor, y: Tensor) -> Params:
        samples = each(p, x, y)
        squares = sum((g * g).reshape(g.shape[0], -1).sum(1) for g in samples.values())
        scale = o.at_most(1 / (o.sqrt(squares) + 1e-6), 1.0)
        return {
            name: (g * scale.reshape(-1, *[1] * (g.ndim - 1))).sum(0) for name, g in samples.items()
        }

    return step


def tiny_matmul(o: Ops) -> Any:
    return o.vmap(o.grad(o.autocast(lambda x, y: o.total(o.matmul(x, y)), "float16")))


def conv_grad(o: Ops) -> Any:
    loss = o.autocast(lambda x, w, b: o.total(o.tanh(o.conv(x, w, b, 2))), "float16")
    return o.grad(loss, (0, 1, 2))


def ensemble(o: Ops) -> Any:
    return o.vmap(over_batch(mlp, o), (0, None, None))


def pinn(o: Ops) -> Any:
    def u(p: Params, x: Tensor) -> Tensor:
        for i in range(4):
            x = o.tanh(dense(o, p, str(i), x))
        return dense(o, p, "4", x).sum()

    def laplacian(p: Params, x: Tensor, axes: Tensor) -> Tensor:
        def curvature(axis: Tensor) -> Tensor:
            return (o.jvp(lambda at: o.grad(u, 1)(p, at), (x,), (axis,))[1] * axis).sum()

        return o.vmap(curvature)(axes).sum()

    def loss(p: Params, x: Tensor, source: Tensor, axes: Tensor) -> Tensor:
        return ((o.vmap(laplacian, (None, 0, None))(p, x, axes) - source) ** 2).mean()

    return o.grad(loss)


# For the relative L2 difference between two right float32 runs, on any tensor. Rounding can flip a
# ReLU or the winner of a pooling window, which moves that sample's gradient by percents.
SMOOTH_BOUND = 1e-4
PIECEWISE_BOUND = 1e-2


@dataclass(frozen=True)
class Workload:
    program: Callable[[Ops], Function]
    draw: Callable[[inputs.Source], inputs.Arguments]
    fastest_peer: str  # on an H100
    float32_bound: float = SMOOTH_BOUND
    uses_half: bool = True
    sums_samples: bool = False  # so the results of parts of the batch add up to the whole


WORKLOADS = {
    "tiny_matmul": Workload(tiny_matmul, inputs.tiny_matmul, "jax"),
    "conv_grad": Workload(conv_grad, inputs.conv_grad, "compile"),
    "cnn_per_sample": Workload(partial(per_sample, cnn), inputs.cnn, "compile", PIECEWISE_BOUND),
    "resnet_per_sample": Workload(
        partial(per_sample, resnet), partial(inputs.resnet, 128), "compile", PIECEWISE_BOUND
    ),
    "resnet_clipped": Workload(
        partial(clipped_sum, resnet),
        partial(inputs.resnet, 256),
        "compile",
        PIECEWISE_BOUND,
        sums_samples=True,
    ),
    "resnet_unclipped": Workload(
        partial(over_batch, resnet), partial(inputs.resnet, 256), "jax", PIECEWISE_BOUND
    ),
    "gpt2_grad": Workload(partial(over_batch, gpt2), partial(inputs.gpt2, 8, 1024), "compile"),
    "gpt2_clipped": Workload(
        partial(clipped_sum, gpt2), partial(inputs.gpt2, 32, 128), "jax", sums_samples=True
    ),
    "gpt2_clipped_1024": Workload(
        partial(clipped_sum, gpt2), partial(inputs.gpt2, 8, 1024), "jax", sums_samples=True
    ),
    "gpt2_unclipped": Workload(partial(over_batch, gpt2), partial(inputs.gpt2, 32, 128), "compile"),
    "ensemble": Workload(ensemble, inputs.ensemble, "jax"),
    "pinn": Workload(pinn, inputs.pinn, "jax", uses_half=False),
}
