"""Plait's ops in PyTorch's, on the proxies of torch.fx. A u32 is held in an int64."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from plait._arrays import TensorType, torch_dtype

# The composites that PyTorch has too. The others come decomposed.
WHOLE = ("argsort", "cumsum", "gelu", "gelu_tanh", "log_softmax", "mean", "silu", "softmax")
_FLOATS = ("f64", "f32", "f16", "bf16")


def held_dtype(dtype: str) -> Any:
    return torch.int64 if dtype == "u32" else torch_dtype(dtype)


@dataclass
class Site:
    """A node with one result."""

    attributes: dict[str, Any]
    operands: list[TensorType]
    result: TensorType
    like: Callable[[], Any]  # gives a tensor on the module's device

    def full(self, shape: Sequence[int], value: float) -> Any:
        """Without PyTorch's error for a number that overflows."""
        dtype = held_dtype(self.result.dtype)
        exact = torch.float64 if isinstance(value, float) else torch.int64
        return self.like().new_full(
            tuple(shape), torch.tensor(value, dtype=exact).to(dtype).item(), dtype=dtype
        )


def _rounded_to_odd(x: Any) -> Any:
    """To f32, so that the rounding to a half that follows is the only one that counts."""
    wide, near = x.double(), x.float()
    moves = (near.detach().view(torch.int32) & 1 == 0) & (near != wide) & near.isfinite()
    other = torch.nextafter(near.detach(), torch.where(wide > near, math.inf, -math.inf).float())
    return torch.where(moves, near + (other - near.detach()), near)


def _cast(site: Site, x: Any) -> Any:
    dtype = held_dtype(site.result.dtype)
    if site.result.dtype in ("f16", "bf16") and site.operands[0].dtype in (
        "f64",
        "i64",
        "i32",
        "u32",
    ):
        x = _rounded_to_odd(x)
    if site.operands[0].dtype not in _FLOATS or site.result.dtype in (*_FLOATS, "bool"):
        return x.to(dtype)
    # It saturates, and NaN gives 0. No double is the largest int64.
    limits = torch.iinfo(torch_dtype(site.result.dtype))
    wide = torch.nan_to_num(x.double())
    below = wide.clamp(limits.min, math.nextafter(float(limits.max + 1), 0)).to(dtype)
    return torch.where(wide >= float(limits.max), limits.max, below)


def _division(
    function: Callable[..., Any], by_zero: Callable[[Any], Any], by_minus_one: Callable[[Any], Any]
) -> Callable[..., Any]:
    def divide(site: Site, a: Any, b: Any) -> Any:
        if site.result.dtype in _FLOATS:
            return function(a, b)
        # PyTorch fails on both, where Plait gives a value.
        is_minus_one = (
            b == -1 if site.result.dtype != "u8" else torch.zeros_like(b, dtype=torch.bool)
        )
        result = function(a, torch.where((b == 0) | is_minus_one, 1, b))
        return torch.where(b == 0, by_zero(a), torch.where(is_minus_one, by_minus_one(a), result))

    return divide


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(site: Site, x: Any) -> Any:
        axes = site.attributes["axes"]
        if not axes:  # To PyTorch that means all.
            return x
        result = function(x, axes)
        return result if site.result.dtype in _FLOATS else result.to(held_dtype(site.result.dtype))

    return reduce


def _slices(starts: Sequence[int], stops: Sequence[int], steps: Sequence[int]) -> tuple[slice, ...]:
    return tuple(map(slice, starts, stops, steps))


def _pad(site: Site, x: Any) -> Any:
    low, high, interior, value = (
        site.attributes[name] for name in ("low", "high", "interior", "value")
    )
    shape = list(site.operands[0].shape)
    for axis, (before, after, gap) in enumerate(zip(low, high, interior, strict=True)):
        if before or after or gap:
            shape[axis] = site.result.shape[axis]
            x = site.full(shape, value).slice_scatter(x, axis, before, shape[axis] - after, gap + 1)
    return x


def _unfold(site: Site, x: Any) -> Any:
    window, stride, dilation = (site.attributes[name] for name in ("window", "stride", "dilation"))
    first = len(site.operands[0].shape) - len(window)
    for axis, (size, step, gap) in enumerate(zip(window, stride, dilation, strict=True), first):
        x = x.unfold(axis, (size - 1) * gap + 1, step)[..., ::gap]
    return x


def _index_shape(site: Site, shape: Sequence[int]) -> list[int]:
    """`shape`, with the first operand's size on the axis."""
    axis = site.attributes["axis"]
    return [*shape[:axis], site.operands[0].shape[axis], *shape[axis + 1 :]]


def _gather(site: Site, x: Any, indices: Any) -> Any:
    shape = site.result.shape
    return x.expand(_index_shape(site, shape)).gather(
        site.attributes["axis"], indices.long().expand(shape)
    )


def _scatter_add(site: Site, x: Any, indices: Any, updates: Any) -> Any:
    shape, wide = site.operands[2].shape, _index_shape(site, site.operands[2].shape)
    dtype = held_dtype(site.result.dtype)
    exact = torch.float32 if site.result.dtype in ("f16", "bf16") else dtype
    sums = x.new_zeros(wide, dtype=exact).scatter_add(
        site.attributes["axis"], indices.long().expand(shape), updates.to(exact)
    )
    return (x + sums.sum_to_size(site.result.shape)).to(dtype)


def _check_index(site: Site, x: Any) -> Any:
    """A lookup fails on a bad index without a wait for the device."""
    size = site.attributes["size"]
    return x.long() + x.new_zeros((1,), dtype=torch.int64).expand(size).gather(
        0, x.long().flatten()
    ).view_as(x)


def _dot_general(site: Site, a: Any, b: Any) -> Any:
    def as_matrices(x: Any, shape: Sequence[int], side: str) -> Any:
        batch, contract = site.attributes[f"{side}_batch"], site.attributes[f"{side}_contract"]
        free = [axis for axis in range(len(shape)) if axis not in batch + contract]
        groups = (batch, free, contract) if side == "lhs" else (batch, contract, free)
        order = [axis for group in groups for axis in group]
        sizes = [math.prod(shape[axis] for axis in group) for group in groups]
        return (x if order == sorted(order) else x.permute(order)).reshape(
            sizes if batch else sizes[1:]
        )

    product = as_matrices(a, site.operands[0].shape, "lhs") @ as_matrices(
        b, site.operands[1].shape, "rhs"
    )
    return product.reshape(site.result.shape)


def _convolution(gives: str) -> Callable[..., Any]:
    """Leading axes hold independent convolutions, which become further groups."""

    def convolve(site: Site, a: Any, b: Any) -> Any:
        stride, padding, dilation = (
            site.attributes[name] for name in ("stride", "padding", "dilation")
        )
        if any(0 in shape for _, shape in (*site.operands, site.result)):
            return site.full(site.result.shape, 0)
        rank = len(stride) + 2
        copies = math.prod(site.result.shape[:-rank])
        roles = [role for role in ("input", "output", "weight") if role != gives]
        tensors = {}
        for role, x, (_, shape) in zip(
            [*roles, gives], (a, b, None), (*site.operands, site.result), strict=True
        ):
            outer, inner, *spatial = shape[-rank:]
            folded = (
                [copies * outer, inner, *spatial]
                if role == "weight"
                else [outer, copies * inner, *spatial]
            )
            if x is None:
                x = a.new_empty((1,)).expand(folded)
            elif len(shape) > rank:
                x = x if role == "weight" else x.reshape(copies, *shape[-rank:]).transpose(0, 1)
                x = x.reshape(folded)
            tensors[role] = x
        options = (
            stride,
            padding,
            dilation,
            False,
            [0] * len(stride),
            copies * site.attributes["groups"],
        )
        if gives == "output":
            result = torch.ops.aten.convolution.default(
                tensors["input"], tensors["weight"], None, *options
            )
        else:
            wanted = [gives == "input", gives == "weight", False]
            both = torch.ops.aten.convolution_backward.default(
                tensors["output"], tensors["input"], tensors["weight"], None, *options, wanted
            )
            result = both[wanted.index(True)]
        if len(site.result.shape) > rank and gives != "weight":
            outer, *rest = site.result.shape[-rank:]
            result = result.reshape(outer, copies, *rest).transpose(0, 1)
        return result.reshape(site.result.shape) if len(site.result.shape) > rank else result

    return convolve


def _argsort(site: Site, x: Any) -> Any:
    axis, count, descending = (site.attributes[name] for name in ("axis", "count", "descending"))
    return torch.argsort(x, stable=True, dim=axis, descending=descending).narrow(axis, 0, count)


def _fft(site: Site, x: Any) -> Any:
    *size, parts = site.attributes["size"]
    axes = tuple(range(-len(size), 0))
    if 0 in site.result.shape:
        return site.full(site.result.shape, 0)
    if site.operands[0].shape[-1] == 1:
        return torch.view_as_real(torch.fft.rfftn(x[..., 0], dim=axes))
    z = torch.complex(x[..., 0], x[..., 1])
    if parts == 1:
        return torch.fft.irfftn(z, size, axes, "forward")[..., None]
    if site.attributes["inverse"]:
        return torch.view_as_real(torch.fft.ifftn(z, dim=axes, norm="forward"))
    return torch.view_as_real(torch.fft.fftn(z, dim=axes))


def _plainly(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *operands: function(*operands)


_SAME_NAME = """abs square relu floor ceil round reciprocal sqrt rsqrt exp expm1 log log1p log2
log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc erfinv sigmoid
logical_not add subtract multiply divide pow atan2 hypot maximum minimum not_equal less less_equal
greater greater_equal logical_and logical_or bitwise_and bitwise_or bitwise_xor where"""

RULES: dict[str, Callable[..., Any]] = {
    **{name: _plainly(getattr(torch, name)) for name in _SAME_NAME.split()},
    "negate": _plainly(torch.neg),
    "equal": _plainly(torch.eq),
    "is_nan": _plainly(torch.isnan),
    "is_finite": _plainly(torch.isfinite),
    "bias_add": _plainly(torch.add),
    "stop_gradient": _plainly(torch.detach),
    "gelu": _plainly(torch.nn.functional.gelu),
    "silu": _plainly(torch.nn.functional.silu),
    "gelu_tanh": lambda _, x: torch.nn.functional.gelu(x, approximate="tanh"),
    "sign": lambda _, x: torch.where(x != x, x, torch.sign(x)),
    "floor_divide": _division(torch.floor_divide, torch.zeros_like, operator.neg),
    "remainder": _division(torch.remainder, lambda a: a, torch.zeros_like),
    "cast": _cast,
    "check_index": _check_index,
    "literal": lambda s: s.full((), s.attributes["value"]),
    "full": lambda s: s.full(s.result.shape, s.attributes["value"]),
    "iota": lambda s: torch.arange(s.attributes["size"], device=s.like().device).to(
        held_dtype(s.result.dtype)
    ),
    "reshape": lambda s, x: x.reshape(s.result.shape),
    "transpose": lambda s, x: x.permute(s.attributes["permutation"]),
    "broadcast": lambda s, x: x.expand(s.result.shape),
    "slice": lambda s, x: x[
        _slices(s.attributes["start"], s.attributes["stop"], s.attributes["step"])
    ],
    "pad": _pad,
    "flip": lambda s, x: x.flip(s.attributes["axes"]),
    "concat": lambda s, *parts: torch.cat(parts, s.attributes["axis"]),
    "unfold": _unfold,
    "sum": _reduction(torch.sum),
    "mean": _reduction(torch.mean),
    "amax": _reduction(torch.amax),
    "amin": _reduction(torch.amin),
    "cumsum": lambda s, x: torch.cumsum(x, s.attributes["axis"], dtype=held_dtype(s.result.dtype)),
    "argsort": _argsort,
    "fft": _fft,
    "softmax": lambda s, x: torch.softmax(x, s.attributes["axis"]),
    "log_softmax": lambda s, x: torch.log_softmax(x, s.attributes["axis"]),
    "gather": _gather,
    "scatter_add": _scatter_add,
    "dot_general": _dot_general,
    "convolution": _convolution("output"),
    "convolution_backward_input": _convolution("input"),
    "convolution_backward_weight": _convolution("weight"),
}
