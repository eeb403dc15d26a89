"""Graphs that need no importer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import plait
from plait import _core
from plait._core import Tensor, ops

Type = tuple[str, Sequence[int]]


def graph_of(fn: Callable[..., Mapping[str, Tensor]], inputs: Mapping[str, Type]) -> plait.Graph:
    types = [(name, dtype, shape) for name, (dtype, shape) in inputs.items()]
    return plait.Graph(_core.capture(lambda tensors: list(fn(*tensors).items()), types))


def identity(dtype: str, shape: Sequence[int]) -> plait.Graph:
    return graph_of(lambda x: {"y": x}, {"x": (dtype, shape)})


def doubling(shape: Sequence[int], dtype: str = "f32") -> plait.Graph:
    return graph_of(lambda x: {"y": ops.add(x, x)}, {"x": (dtype, shape)})


def lookup() -> plait.Graph:
    inputs = {"table": ("f32", [4, 2]), "ids": ("i64", [3])}
    return graph_of(lambda table, ids: {"rows": ops.embedding(table, ids)}, inputs)


def linear_loss(dtype: str = "f32", rows: int = 2, columns: int = 3) -> plait.Graph:
    """|weight x + bias|^2 for one example."""
    inputs = {
        "params.weight": (dtype, [rows, columns]),
        "params.bias": (dtype, [rows]),
        "x": (dtype, [columns]),
    }
    return graph_of(lambda w, b, x: {"loss": ops.sum(ops.square(ops.linear(x, w, b)))}, inputs)


def linear_data(size: int, rows: int = 2, columns: int = 3) -> tuple[dict[str, Any], Any]:
    """Parameters for `linear_loss`, and a batch."""
    normal = np.random.default_rng(0).standard_normal
    params = {"weight": normal((rows, columns), np.float32), "bias": normal(rows, np.float32)}
    return params, normal((size, columns), np.float32)


def linear_gradients(params: Mapping[str, Any], xs: Any) -> dict[str, Any]:
    """Of `linear_loss`, for each example."""
    twice = 2 * (xs.astype(np.float64) @ params["weight"].T + params["bias"])
    return {"weight": twice[:, :, None] * xs[:, None, :], "bias": twice}
