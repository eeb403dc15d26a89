"""Ops with a complex operand or result.

These converters get a Complex for each complex tensor, and a Call whose types are those of a part.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from plait._core import Complex, Tensor, ops
from plait._torch.converters.registry import (
    CONVERTERS,
    Call,
    Converter,
    as_type,
    overloads,
)

COMPLEX_CONVERTERS: dict[Any, Callable[..., Any]] = {}
# The real converter of such an op serves each part. It is linear in the arguments at these
# positions, which may also be real tensors, numbers or lists.
PART_BY_PART: dict[Any, tuple[int, ...]] = {
    **dict.fromkeys(
        overloads("""view reshape _unsafe_view flatten.using_ints unflatten.int unsqueeze squeeze
squeeze.dim squeeze.dims view_as reshape_as expand expand_as permute transpose.int t slice.Tensor
select.int unbind.int split.Tensor split_with_sizes unsafe_split.Tensor cat stack flip roll repeat
tril triu unfold diagonal index_select gather index.Tensor _unsafe_index.Tensor neg sum
sum.dim_IntList mean mean.dim cumsum alias clone contiguous detach zero to.dtype to.device
to.dtype_layout _to_copy type_as zeros zeros_like new_zeros empty.memory_format empty_like new_empty
empty_strided new_empty_strided"""),
        (0,),
    ),
    **dict.fromkeys(overloads("copy fill.Tensor fill.Scalar full full_like"), (0, 1)),
    **dict.fromkeys(
        overloads("""constant_pad_nd masked_fill.Scalar masked_fill.Tensor index_put
_unsafe_index_put new_full"""),
        (0, 2),
    ),
    **dict.fromkeys(overloads("pad scatter.src scatter.value scatter_add index_add"), (0, 3)),
    **dict.fromkeys(
        overloads("where.self where.ScalarSelf where.ScalarOther where.Scalar"), (1, 2)
    ),
}


def converts(names: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        COMPLEX_CONVERTERS.update(dict.fromkeys(overloads(names), converter))
        return converter

    return register


def _typed(x: Any, dtype: str) -> Any:
    """What is real stays so, which halves the work of a product."""
    if isinstance(x, complex):
        return ops.make_complex(ops.full([], x.real, dtype), x.imag)
    if isinstance(x, Complex):
        return ops.make_complex(as_type(x.real, dtype), as_type(x.imag, dtype))
    return as_type(x, dtype) if isinstance(x, Tensor) else float(x) if isinstance(x, int) else x


def _arithmetic(call: Call, name: str, a: Any, b: Any) -> Any:
    a, b = _typed(a, call.dtype), _typed(b, call.dtype)
    if isinstance(b, Complex) and not isinstance(a, Complex):
        return getattr(b, f"__r{name}__")(a)
    return getattr(operator, name)(a, b)


def _scaled(call: Call, x: Any, alpha: Any) -> Any:
    return x if isinstance(alpha, int) and alpha == 1 else _arithmetic(call, "mul", x, alpha)


@converts("add.Tensor add.Scalar")
def add(call: Call, a: Any, b: Any, alpha: Any = 1) -> Any:
    return _arithmetic(call, "add", a, _scaled(call, b, alpha))


@converts("sub.Tensor sub.Scalar")
def subtract(call: Call, a: Any, b: Any, alpha: Any = 1) -> Any:
    return _arithmetic(call, "sub", a, _scaled(call, b, alpha))


converts("rsub.Tensor rsub.Scalar")(lambda call, a, b, alpha: subtract(call, b, a, alpha))
converts("mul.Tensor mul.Scalar")(lambda call, a, b: _arithmetic(call, "mul", a, b))
converts("div.Tensor div.Scalar")(lambda call, a, b: _arithmetic(call, "truediv", a, b))
converts("matmul mm bmm mv dot")(lambda _, a, b: a @ b)
converts("complex")(lambda _, real, imag: ops.make_complex(real, imag))
converts("polar")(lambda _, magnitude, phase: ops.polar(magnitude, phase))
converts("real")(lambda _, z: z.real)
converts("imag")(lambda _, z: z.imag)
# A value here is the one that a tensor stands for, whatever its lazy bits are.
converts("resolve_conj resolve_neg")(lambda _, z: z)
converts("conj _conj conj_physical _conj_physical")(lambda _, z: z.conj())
converts("abs")(lambda _, z: z.abs())
converts("angle")(lambda _, z: z.angle())
converts("exp")(lambda _, z: z.exp())
converts("log")(lambda _, z: z.log())
converts("sqrt")(lambda _, z: z.sqrt())
converts("ones ones_like new_ones")(
    lambda call, *_, **options: ops.make_complex(ops.ones(call.shape, call.dtype))
)


@converts("einsum")
def einsum(_: Call, equation: str, operands: list[Any], path: Any) -> Any:
    if len(operands) != 2 or not all(isinstance(z, Complex) for z in operands):
        return NotImplemented
    return ops.complex_einsum(equation, *operands)


@converts("rand rand_like randn randn_like")
def draw(call: Call, *args: Any, **options: Any) -> Any:
    """A normal draw has a variance of 1 in all."""
    z = ops.make_complex(*(CONVERTERS[call.op](call, None) for _ in range(2)))
    return z * math.sqrt(0.5) if "randn" in str(call.op) else z


def _fourier(transform: Any, x: Any, axes: Any, scaling: int, *lengths: Any) -> Any:
    """`scaling` is the power of the square root of the number of points that divides the result."""
    norms = ("forward", "ortho", "backward")
    norm = norms[scaling if transform in (ops.ifft, ops.irfft) else 2 - scaling]
    return transform(x, list(axes), list(lengths) or None, norm)


@converts("_fft_c2c")
def complex_to_complex(_: Call, z: Complex, axes: Any, scaling: int, is_forward: bool) -> Any:
    return _fourier(ops.fft if is_forward else ops.ifft, z, axes, scaling) if axes else z


@converts("_fft_r2c")
def real_to_complex(call: Call, x: Tensor, axes: Any, scaling: int, is_one_sided: bool) -> Any:
    if is_one_sided:
        return _fourier(ops.rfft, x, axes, scaling)
    return complex_to_complex(call, ops.make_complex(x), axes, scaling, is_forward=True)


@converts("_fft_c2r")
def complex_to_real(call: Call, z: Complex, axes: Any, scaling: int, _: Any) -> Any:
    return _fourier(ops.irfft, z, axes, scaling, *(call.shape[axis] for axis in axes))
