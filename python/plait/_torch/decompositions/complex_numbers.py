"""Ops with a complex operand or result, as simpler ones.

A decomposition for real tensors may lack a conjugate, so only those that are named here serve.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from plait._torch import internals
from plait._torch.converters.registry import Converter, overloads
from plait._torch.decompositions.registry import decomposition_of
from plait._torch.ir.nodes import aten

_AS_FOR_REALS = overloads("""
addcmul addcdiv addr trace diag_embed rot90 pixel_shuffle pixel_unshuffle channel_shuffle im2col
col2im index_copy index_fill.int_Scalar index_fill.int_Tensor linalg_cross count_nonzero
count_nonzero.dim_IntList take put block_diag diagonal_scatter select_scatter slice_scatter
masked_scatter repeat_interleave.self_int alias_copy diagonal_copy expand_copy narrow_copy
permute_copy select_copy.int slice_copy.Tensor split_copy.Tensor split_with_sizes_copy squeeze_copy
squeeze_copy.dim squeeze_copy.dims t_copy transpose_copy.int unbind_copy.int unfold_copy
unsqueeze_copy view_copy
""")
_MAX_MULTIPLIED_POWER = 64
COMPLEX: dict[Any, Callable[..., Any]] = {}


def complex_decomposition_of(op: Any) -> Any:
    if op in COMPLEX:
        return COMPLEX[op]
    if op in _AS_FOR_REALS:
        return decomposition_of(op)
    if internals.is_composite(op) and not internals.schema_of(op).is_mutable:
        return functools.partial(internals.decompose_composite, op)
    return None


def _defines(names: str) -> Callable[[Converter], Converter]:
    def register(decomposition: Converter) -> Converter:
        COMPLEX.update(dict.fromkeys(overloads(names), decomposition))
        return decomposition

    return register


def _turned(z: Any) -> Any:
    """i * z, exactly."""
    return torch.complex(-z.imag, z.real)


def _of_parts(names: str, real: Any, imag: Any) -> None:
    _defines(names)(lambda z: torch.complex(real(z.real, z.imag), imag(z.real, z.imag)))


_of_parts("sinh", lambda a, b: a.sinh() * b.cos(), lambda a, b: a.cosh() * b.sin())
_of_parts("cosh", lambda a, b: a.cosh() * b.cos(), lambda a, b: a.sinh() * b.sin())
_defines("sin")(lambda z: -_turned(_turned(z).sinh()))
_defines("cos")(lambda z: _turned(z).cosh())
_defines("tan")(lambda z: -_turned(_turned(z).tanh()))
_defines("reciprocal")(lambda z: torch.div(z.real.new_ones(()), z))
_defines("rsqrt")(lambda z: z.sqrt().reciprocal())
_defines("sigmoid")(lambda z: (1 + (-z).exp()).reciprocal())
_defines("log2")(lambda z: z.log() / math.log(2))
_defines("log10")(lambda z: z.log() / math.log(10))
_defines("isnan")(lambda z: z.real.isnan() | z.imag.isnan())
_defines("isinf")(lambda z: z.real.isinf() | z.imag.isinf())
_defines("vdot")(lambda a, b: torch.dot(a.conj(), b))
_defines("lerp.Scalar lerp.Tensor")(lambda a, b, weight: a + weight * (b - a))
_defines("ne.Tensor ne.Scalar")(lambda a, b: ~(a == b))


@_defines("eq.Tensor eq.Scalar")
def _equal(a: Any, b: Any) -> Any:
    dtype = torch.result_type(a, b)
    a, b = a.to(dtype), b.to(dtype) if isinstance(b, torch.Tensor) else b
    return (a.real == b.real) & (a.imag == b.imag)


@_defines("tanh")
def _tanh(z: Any) -> Any:
    """By the addition theorem, in which nothing overflows."""
    t, s = z.real.tanh(), z.imag.tan()
    return torch.complex(t, s) / torch.complex(torch.ones_like(t), t * s)


@_defines("sgn")
def _sign(z: Any) -> Any:
    is_zero = z == 0
    safe = torch.where(is_zero, 1, z)
    return torch.where(is_zero, 0, safe / safe.abs())


@_defines("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def _power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, int | float):
        if exponent == 0:
            return torch.ones_like(base)
        if exponent % 1 == 0 and abs(exponent) <= _MAX_MULTIPLIED_POWER:
            result = base
            for bit in f"{int(abs(exponent)):b}"[1:]:
                result = result * result * base if bit == "1" else result * result
            return result.clone() if exponent > 0 else result.reciprocal()
        if exponent == 0.5:
            return base.sqrt()
    dtype = torch.result_type(base, exponent)
    if isinstance(base, torch.Tensor):
        base = base.to(dtype)
    else:
        base = exponent.new_full((), base, dtype=dtype)
    if not isinstance(exponent, torch.Tensor):
        exponent = base.new_full((), exponent)
    exponent = exponent.to(dtype)
    vanishes = (base == 0) & ((exponent.real > 0) | (exponent == 0))
    power = (torch.where(vanishes, 1, base).log() * exponent).exp()
    return torch.where(vanishes & (exponent != 0), 0, power)


@_defines("addmm baddbmm addmv")
def _add_product(bias: Any, a: Any, b: Any, beta: Any = 1, alpha: Any = 1) -> Any:
    product = a @ b if alpha == 1 else (a @ b) * alpha
    return product if beta == 0 else torch.add(product, bias, alpha=beta)


@_defines("linalg_vector_norm")
def _vector_norm(z: Any, order: float, axes: Any, keep: bool, dtype: Any = None) -> Any:
    z = z if dtype is None else z.to(dtype)
    if order != 2:
        return torch.linalg.vector_norm(z.abs(), order, axes, keep)
    # Unlike the absolute values, the parts have a curvature at 0.
    summed = [axis % z.ndim for axis in axes] if axes and z.ndim else range(z.ndim)
    pairs = torch.stack([z.real, z.imag], -1)
    norm = torch.linalg.vector_norm(pairs, 2, [*summed, z.ndim], keep)
    return norm.squeeze(-1) if keep else norm


@_defines("istft")
def _inverse_stft(z: Any, size: int, hop: Any, width: Any, window: Any, *rest: Any) -> Any:
    """PyTorch's decomposition lacks its check that every sample lies under a window."""
    signal = internals.decompose_composite(aten.istft.default, z, size, hop, width, window, *rest)
    hop, frames, is_centered = hop or size // 4, z.shape[-1], rest[0]
    weights = z.real.new_ones(width or size) if window is None else window.detach()
    margin = size - weights.shape[0]
    weights = aten.constant_pad_nd(weights * weights, [margin // 2, margin - margin // 2])
    cover = aten.unfold_backward(
        weights.expand(frames, size), [size + hop * (frames - 1)], 0, size, hop
    )
    start = size // 2 if is_centered else 0
    is_covered = cover[start : start + signal.shape[-1]].abs() >= 1e-11
    internals.ASSERT(is_covered.all(), "the windows of istft do not overlap")
    return signal


@_defines("var.correction")
def _variance(z: Any, axes: Any, **options: Any) -> Any:
    return sum(aten.var.correction(x, axes, **options) for x in (z.real, z.imag))


@_defines("std.correction")
def _deviation(z: Any, axes: Any, **options: Any) -> Any:
    return torch.hypot(*(aten.std.correction(x, axes, **options) for x in (z.real, z.imag)))
