"""Special functions whose arguments differ from those of Plait's ops."""

import math
from typing import Any

from plait._core import Tensor, ops
from plait._torch.converters.promotion import Operand, rounded
from plait._torch.converters.registry import Call, as_type, converts


def as_tensor(call: Call, x: Operand) -> Tensor:
    """Of the result's type."""
    if isinstance(x, Tensor):
        return as_type(x, call.dtype)
    return ops.full([], rounded(x, call.dtype), call.dtype)


def _unary(names: str, op: Any, *options: Any) -> None:
    converts(names)(lambda call, x: op(as_type(x, call.dtype), *options))


_unary("digamma", ops.polygamma, 0)
_unary("i0", ops.bessel_i, 0)
_unary("special_i1", ops.bessel_i, 1)
for _order in (0, 1):
    _unary(f"special_bessel_j{_order}", ops.bessel_j, _order)
    _unary(f"special_bessel_y{_order}", ops.bessel_y, _order)
    _unary(f"special_modified_bessel_i{_order}", ops.bessel_i, _order)
    _unary(f"special_i{_order}e", ops.bessel_i, _order, True)
    _unary(f"special_modified_bessel_k{_order}", ops.bessel_k, _order)
    _unary(f"special_scaled_modified_bessel_k{_order}", ops.bessel_k, _order, True)


@converts("polygamma")
def polygamma(call: Call, order: int, x: Tensor) -> Tensor:
    return ops.polygamma(as_type(x, call.dtype), order)


@converts("igamma igammac")
def igamma(call: Call, a: Tensor, x: Tensor) -> Tensor:
    is_upper = call.op.overloadpacket.__name__ == "igammac"
    return ops.igamma(as_type(a, call.dtype), as_type(x, call.dtype), is_upper)


@converts("special_zeta special_zeta.self_scalar special_zeta.other_scalar")
def zeta(call: Call, x: Operand, q: Operand) -> Tensor:
    return ops.zeta(as_tensor(call, x), as_tensor(call, q))


@converts("special_spherical_bessel_j0")
def spherical_bessel_j0(_: Call, x: Tensor) -> Tensor:
    return ops.where(ops.abs(x := ops.cast(x, "f64")) == math.inf, 0, ops.sinc(x / math.pi))
