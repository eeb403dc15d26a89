"""Elementwise ops of one operand, activations, casts and copies."""

from collections.abc import Callable
from typing import Any

import torch

from plait._core import Tensor, aten_counterparts, ops
from plait._torch.converters.arithmetic import fill_value, truncated
from plait._torch.converters.promotion import rounded
from plait._torch.converters.registry import (
    Call,
    as_type,
    converts,
    flat_where,
    is_float,
    widened,
)

Unary = Callable[[Tensor], Tensor]


def _in_result_type(names: str, op: Callable[..., Tensor]) -> None:
    converts(names)(lambda call, x, *others: op(as_type(x, call.dtype), *others))


def _rounding(name: str, op: Unary) -> None:
    converts(name)(lambda _, x: op(x) if is_float(x) else x)


for _name, _overloads in aten_counterparts(binary=False):
    _in_result_type(_overloads, getattr(ops, _name))
_rounding("floor", ops.floor)
_rounding("ceil", ops.ceil)
_rounding("round", ops.round)
_rounding("trunc", truncated)


@converts("abs")
def absolute(_: Call, x: Tensor) -> Tensor:
    """PyTorch gives a NaN no slope, and losses that mask missing targets rely on that."""
    return ops.abs(flat_where(ops.is_nan(x), x) if is_float(x) else x)


@converts("sign sgn")
def sign(_: Call, x: Tensor) -> Tensor:
    if is_float(x):
        return ops.where(ops.is_nan(x), 0, ops.sign(x))
    return x if x.dtype == "bool" else ops.sign(x)


@converts("isnan")
def is_nan(_: Call, x: Tensor) -> Tensor:
    return ops.not_equal(x, x)


@converts("isfinite")
def is_finite(call: Call, x: Tensor) -> Tensor:
    return ops.is_finite(x) if is_float(x) else ops.ones(call.shape, "bool")


@converts("bitwise_not")
def bitwise_not(_: Call, x: Tensor) -> Tensor:
    if x.dtype == "bool":
        return ops.logical_not(x)
    return ops.bitwise_xor(x, {"u8": 0xFF, "u32": 0xFFFFFFFF}.get(x.dtype, -1))


@converts("gelu")
def gelu(_: Call, x: Tensor, approximate: str) -> Tensor:
    return ops.gelu_tanh(x) if approximate == "tanh" else ops.gelu(x)


@converts("elu")
def elu(_: Call, x: Tensor, alpha: float, scale: float, input_scale: float) -> Any:
    return ops.elu(x, alpha) if scale == input_scale == 1 else NotImplemented


@converts("softplus")
def softplus(_: Call, x: Tensor, beta: float, threshold: float) -> Any:
    if beta <= 0:
        return NotImplemented
    if threshold >= 20 and x.dtype != "f64":  # from there on it rounds to `x` anyway
        return ops.softplus(x, beta)
    wide = widened(x)
    return ops.where(ops.greater(ops.multiply(wide, beta), threshold), x, ops.softplus(x, beta))


@converts("logit")
def logit(call: Call, x: Tensor, epsilon: float | None) -> Tensor:
    """PyTorch's bounds are rounded to the type that it computes in, and Plait's own are not."""
    x = as_type(x, call.dtype)
    if epsilon is None or epsilon < 0:
        return ops.logit(x)
    x = widened(x)
    high = 1 - rounded(epsilon, x.dtype)
    lowered = ops.where(ops.greater(x, high), high, x)
    return ops.logit(ops.where(ops.less(x, epsilon), epsilon, lowered))


@converts("alias clone contiguous detach")
def same_value(_: Call, x: Tensor, **layout: Any) -> Tensor:
    return x


@converts("to.dtype to.device to.dtype_layout _to_copy type_as")
def cast(call: Call, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """A cast to the present type is kept, since a later autocast may change that type."""
    names_type = any(isinstance(value, torch.dtype) for value in (*args, *kwargs.values()))
    is_kept = names_type and is_float(x) and x.dtype == call.dtype
    return ops.cast(x, call.dtype) if is_kept else as_type(x, call.dtype)


@converts("copy fill.Tensor fill.Scalar zero")
def overwritten(call: Call, x: Tensor, value: Any = 0, non_blocking: bool = False) -> Tensor:
    return filled(call, value)


def filled(call: Call, value: Any) -> Tensor:
    value = fill_value(call, value)
    if isinstance(value, Tensor):
        return ops.broadcast_to(value, call.shape)
    return ops.full(call.shape, value, call.dtype)
