"""Elementwise ops of several operands."""

import math
from collections.abc import Callable
from typing import Any

from plait._core import Tensor, aten_counterparts, ops
from plait._torch.conventions import share_at_tie
from plait._torch.converters.promotion import Operand, promoted, rounded
from plait._torch.converters.registry import (
    FLOAT_TYPES,
    HALF_TYPES,
    Call,
    Unsupported,
    as_type,
    converts,
    flat_where,
    is_float,
    widened,
)
from plait._torch.ir.sizes import is_empty, same

Binary = Callable[[Any, Any], Tensor]


def _plain(names: str, op: Binary, for_bools: Binary | None = None) -> None:
    def convert(call: Call, a: Operand, b: Operand) -> Tensor:
        chosen = for_bools if for_bools and call.dtype == "bool" else op
        return chosen(*promoted(call, a, b))

    converts(names)(convert)


def _logical(name: str, op: Binary) -> None:
    converts(name)(lambda _, a, b: op(as_type(a, "bool"), as_type(b, "bool")))


for _name, _overloads in aten_counterparts(binary=True):
    _plain(_overloads, getattr(ops, _name))
_plain("maximum", ops.maximum, ops.logical_or)
_plain("minimum", ops.minimum, ops.logical_and)
_plain("bitwise_and.Tensor bitwise_and.Scalar", ops.bitwise_and, ops.logical_and)
_plain("bitwise_or.Tensor bitwise_or.Scalar", ops.bitwise_or, ops.logical_or)
_plain("bitwise_xor.Tensor bitwise_xor.Scalar", ops.bitwise_xor, ops.not_equal)
_logical("logical_and", ops.logical_and)
_logical("logical_or", ops.logical_or)
_logical("logical_xor", ops.not_equal)


def scaled(x: Any, factor: Any) -> Any:
    if not isinstance(factor, Tensor) and factor == 1:
        return x
    if not isinstance(x, Tensor):
        return x * factor
    return ops.multiply(widened(x), factor)


@converts("add.Tensor add.Scalar")
def add(call: Call, a: Operand, b: Operand, alpha: float = 1) -> Tensor:
    a, b = promoted(call, a, b, may_widen=True)
    if call.dtype == "bool":
        return ops.logical_or(a, b if alpha else False)
    return ops.add(a, scaled(b, alpha))


@converts("sub.Tensor sub.Scalar")
def subtract(call: Call, a: Operand, b: Operand, alpha: float) -> Tensor:
    a, b = promoted(call, a, b, may_widen=True)
    return ops.subtract(a, scaled(b, alpha))


@converts("rsub.Tensor rsub.Scalar")
def subtract_from(call: Call, a: Operand, b: Operand, alpha: float) -> Tensor:
    return subtract(call, b, a, alpha)


@converts("mul.Tensor mul.Scalar")
def multiply(call: Call, a: Operand, b: Operand) -> Tensor:
    op = ops.logical_and if call.dtype == "bool" else ops.multiply
    return op(*promoted(call, a, b, may_widen=True))


def _divisor(call: Call, b: Operand) -> Operand:
    """In PyTorch an integer division by 0 is an error. In Plait it has a result."""
    if call.dtype in FLOAT_TYPES or is_empty(call.shape):
        return b
    if not isinstance(b, Tensor):
        if b != 0:
            return b
        b = ops.zeros([], call.dtype)
    known = call.known(b)
    if known is not None and known.all():
        return b
    return ops.check(b, as_type(b, "bool"), "an integer is divided by 0")


@converts("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
def remainder(call: Call, a: Operand, b: Operand) -> Tensor:
    a, b = promoted(call, a, b)
    return ops.remainder(a, _divisor(call, b))


@converts("floor_divide")
def floor_divide(call: Call, a: Operand, b: Operand) -> Tensor:
    return divide(call, a, b, "floor")


@converts("div.Tensor div.Scalar div.Tensor_mode")
def divide(call: Call, a: Operand, b: Operand, rounding_mode: str | None = None) -> Tensor:
    is_by_scalar = not isinstance(b, Tensor) or same(math.prod(b.shape), 1)
    a, b = promoted(call, a, b, may_widen=rounding_mode is None or is_by_scalar)
    if rounding_mode is None:
        return ops.divide(a, b)
    if call.dtype in HALF_TYPES and is_by_scalar and isinstance(a, Tensor):
        a = as_type(a, "f32")
    b = _divisor(call, b)
    if rounding_mode == "floor":
        return ops.floor_divide(a, b)
    if call.dtype in FLOAT_TYPES:
        return truncated(ops.divide(a, b))
    floored = ops.floor_divide(a, b)
    was_lowered = ops.logical_and(ops.less(floored, 0), ops.not_equal(ops.remainder(a, b), 0))
    return ops.where(was_lowered, ops.add(floored, 1), floored)


def truncated(x: Tensor) -> Tensor:
    return ops.where(ops.less(x, 0), ops.ceil(x), ops.floor(x))


@converts("fmod.Tensor fmod.Scalar")
def fmod(call: Call, a: Operand, b: Operand) -> Tensor:
    x, y = promoted(call, a, b)
    y = _divisor(call, y)
    is_negative = ops.less(x, 0)
    magnitude = ops.where(is_negative, ops.negate(x), x)  # unlike abs, it has a slope at 0
    rest = ops.remainder(magnitude, ops.abs(y) if isinstance(y, Tensor) else abs(y))
    return ops.where(is_negative, ops.negate(rest), rest)


_POWERS: dict[float, Callable[[Tensor], Tensor]] = {
    2: ops.square,
    0.5: ops.sqrt,
    -0.5: ops.rsqrt,
    -1: ops.reciprocal,
}


@converts("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def power(call: Call, base: Any, exponent: Any) -> Tensor:
    if call.dtype in FLOAT_TYPES:
        if not isinstance(exponent, Tensor) and exponent in _POWERS:
            return _POWERS[exponent](as_type(base, call.dtype))
        if not isinstance(exponent, Tensor) and exponent == 0:  # whose slope is 0 even at NaN
            return ops.ones(call.shape, call.dtype)
        return ops.pow(*promoted(call, base, exponent, may_widen=True))
    if isinstance(exponent, Tensor):
        raise Unsupported("a power of integers needs a number as its exponent")
    result = ops.ones(call.shape, call.dtype)
    for bit in f"{exponent:b}":
        result = ops.multiply(result, result)
        result = ops.multiply(result, base) if bit == "1" else result
    return result


@converts("where.self where.ScalarSelf where.ScalarOther where.Scalar")
def where(call: Call, condition: Tensor, a: Operand, b: Operand) -> Tensor:
    if not isinstance(a, Tensor) and not isinstance(b, Tensor):
        a = ops.full([], rounded(a, call.dtype), call.dtype)
    return ops.where(as_type(condition, "bool"), *promoted(call, a, b))


def fill_value(call: Call, value: Operand) -> Any:
    """What is stored when `value` is written into a tensor of the call's type."""
    if not isinstance(value, Tensor):
        return rounded(value, call.dtype)
    known = None if value.rank else call.known(value)
    return as_type(value, call.dtype) if known is None else rounded(known.item(), call.dtype)


@converts("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(call: Call, x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return ops.where(mask, fill_value(call, value), x)


def _may_be_nan(x: Operand) -> bool:
    return isinstance(x, Tensor) and is_float(x)


@converts("clamp clamp.Tensor clamp_min clamp_min.Tensor")
def clamp(call: Call, x: Tensor, low: Any, high: Any = None) -> Tensor:
    are_tensors = isinstance(low, Tensor) or isinstance(high, Tensor)
    x, *bounds = promoted(call, x, *(bound for bound in (low, high) if bound is not None))
    low, high = None if low is None else bounds[0], None if high is None else bounds[-1]
    slope = share_at_tie("clamp", are_tensors) if call.dtype in FLOAT_TYPES else 0.5
    if any(isinstance(bound, float) and math.isnan(bound) for bound in bounds):
        return ops.full(call.shape, math.nan, call.dtype)
    if slope == 1:
        if isinstance(low, Tensor) and high is not None:
            low = flat_where(ops.equal(low, high), low)
        x = ops.clamp(x, -math.inf if low is None else low, math.inf if high is None else high)
        for bound in bounds:
            x = ops.where(ops.is_nan(bound), math.nan, x) if _may_be_nan(bound) else x
        return x
    if slope == 0:
        x = x if low is None else ops.where(ops.less_equal(x, low), low, x)
        return x if high is None else ops.where(ops.greater_equal(x, high), high, x)
    raised = x if low is None else ops.maximum(x, low)
    shared = raised if high is None else ops.minimum(raised, high)
    if len(bounds) < 2 or call.dtype not in FLOAT_TYPES:
        return shared
    # Where the bounds meet, PyTorch shares nothing.
    whole = ops.where(ops.less(x, low), low, ops.where(ops.greater(x, high), high, x))
    meet = ops.equal(low if isinstance(low, Tensor) else ops.full([], low, call.dtype), high)
    return ops.where(meet, whole, shared)


@converts("clamp_max clamp_max.Tensor")
def clamp_max(call: Call, x: Tensor, high: Operand) -> Tensor:
    return clamp(call, x, None, high)


@converts("hardtanh")
def hardtanh(call: Call, x: Tensor, low: float, high: float) -> Tensor:
    """Unlike clamp, it has no slope at the bounds."""
    if not is_float(x):
        return clamp(call, x, int(low), int(high))
    # PyTorch compares halves with the bounds in f32.
    wide = widened(x)
    is_low, is_high = ops.less_equal(wide, float(low)), ops.greater_equal(wide, float(high))
    x, low, high = promoted(call, x, low, high)
    return ops.where(is_low, low, ops.where(is_high, high, x))
