"""Reductions, scans and sorting."""

import math
from collections.abc import Callable
from typing import Any

from plait._core import Tensor, ops
from plait._torch.converters.registry import (
    Axes,
    Call,
    as_requested,
    as_type,
    axes_of,
    converts,
    widened,
    with_an_axis,
)


def _reduction(names: str, op: Callable[..., Tensor]) -> None:
    def convert(
        _: Call, x: Tensor, axes: Axes = None, keep: bool = False, dtype: Any = None
    ) -> Any:
        return op(as_requested(x, dtype), axes_of(x, axes), keep)

    converts(names)(convert)


def _of_bools(names: str, op: Callable[..., Tensor]) -> None:
    def convert(_: Call, x: Tensor, axes: Axes = None, keep: bool = False) -> Tensor:
        return op(as_type(x, "bool"), [] if axes == [] else axes_of(x, axes), keep)

    converts(names)(convert)


def _along_axis(names: str, op: Callable[..., Tensor]) -> None:
    def convert(_: Call, x: Tensor, axis: int, dtype: Any = None) -> Tensor:
        return op(with_an_axis(as_requested(x, dtype)), axis)

    converts(names)(convert)


def _search(name: str, op: Callable[..., Any]) -> None:
    converts(name)(lambda _, x, axis, keep: op(with_an_axis(x), axis, keep))


_reduction("sum sum.dim_IntList", ops.sum)
_reduction("mean mean.dim", ops.mean)
_reduction("prod prod.dim_int", ops.prod)
_reduction("amax max", ops.amax)
_reduction("amin min", ops.amin)
_of_bools("any any.dim any.dims", ops.any)
_of_bools("all all.dim all.dims _is_all_true", ops.all)
_along_axis("cumsum", ops.cumsum)
_along_axis("cumprod", ops.cumprod)
_along_axis("softmax.int", ops.softmax)
_along_axis("log_softmax.int", ops.log_softmax)
_search("argmax", ops.argmax)
_search("argmin", ops.argmin)
_search("max.dim", ops.max_with_index)
_search("min.dim", ops.min_with_index)


@converts("logsumexp")
def logsumexp(call: Call, x: Tensor, axes: Axes, keep: bool) -> Tensor:
    return ops.logsumexp(as_type(x, call.dtype), axes_of(x, axes), keep)


def _spread(name: str, op: Callable[..., Tensor]) -> None:
    def convert(_: Call, x: Tensor, axes: Axes, correction: float | None, keepdim: bool) -> Any:
        correction = 1 if correction is None else correction
        if correction != int(correction) or correction < 0:
            count = math.prod(x.shape[axis] for axis in axes_of(x, axes))
            x = widened(x)
            freedom = ops.relu(ops.full([], count, x.dtype) - correction)
            factor = count / freedom if op is ops.variance else ops.sqrt(count / freedom)
            return op(x, axes_of(x, axes), 0, keepdim) * factor
        return op(x, axes_of(x, axes), int(correction), keepdim)

    converts(name)(convert)


_spread("var.correction", ops.variance)
_spread("std.correction", ops.standard_deviation)


@converts("linalg_vector_norm")
def vector_norm(_: Call, x: Tensor, order: float, axes: Axes, keep: bool, dtype: Any) -> Any:
    if order < 1:
        return NotImplemented
    x = as_requested(x, dtype)
    if order == 2:
        return ops.norm2(x, axes_of(x, axes), keep)
    return ops.vector_norm(x, order, axes_of(x, axes), keep)


@converts("sort sort.stable")
def sort(
    _: Call, x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> Any:
    return ops.sort(with_an_axis(x), dim, descending)


@converts("topk")
def top_k(_: Call, x: Tensor, count: int, axis: int, largest: bool, in_order: bool) -> Any:
    return ops.top_k(with_an_axis(x), count, axis, largest)
