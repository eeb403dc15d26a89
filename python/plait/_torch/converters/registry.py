"""The table of converters, and what they share.

A converter takes a Call and then the op's arguments, all of them, in the schema's order and with
Plait's tensors for PyTorch's. It returns a tensor or a list of them, which the builder casts to the
types that PyTorch gave. It raises Unsupported for arguments that it cannot serve exactly, or
returns NotImplemented to leave them to the op's decomposition.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from plait._arrays import dtype_name
from plait._core import Tensor, ops
from plait._torch.converters.pieces import Pieces
from plait._torch.ir.nodes import aten
from plait._torch.ir.sizes import Size, same

Converter = TypeVar("Converter", bound=Callable[..., Any])
Axes = int | Sequence[int] | None

CONVERTERS: dict[Any, Callable[..., Any]] = {}
HALF_TYPES = ("f16", "bf16")
FLOAT_TYPES = ("f64", "f32", *HALF_TYPES)


class Unsupported(Exception):
    """Says why, unless the op is missing altogether."""


@dataclass(frozen=True)
class Call:
    op: Any
    operands: Sequence[Any]  # as they were traced
    types: list[Any]  # of the results
    known: Callable[[Any], Any]  # the PyTorch tensor with an operand's value if constant, or None
    new_key: Callable[[], Tensor]  # for one random draw
    pieces: Pieces

    @property
    def type(self) -> Any:
        return self.types[0]

    @property
    def shape(self) -> list[Any]:
        """Of ints and Dims."""
        return list(self.type.shape)

    @property
    def dtype(self) -> str:
        return dtype_name(self.type.dtype)


def overloads(names: str) -> list[Any]:
    """The ops of "relu add.Tensor". Later releases may lack one that ends in "?"."""
    present = (x.rstrip("?") for x in names.split() if x[-1] != "?" or hasattr(aten, x[:-1]))
    parts = (name.partition(".") for name in present)
    return [getattr(getattr(aten, packet), overload or "default") for packet, _, overload in parts]


def converts(names: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(overloads(names), converter))
        return converter

    return register


def is_float(x: Tensor) -> bool:
    return x.dtype in FLOAT_TYPES


def as_type(x: Tensor, dtype: str) -> Tensor:
    """Records no idle cast, which would hold `x` to its type under a later autocast."""
    if is_float(x) and dtype in ("u8", "i8", "i16", "u32"):
        x = ops.cast(x, "i64")  # PyTorch wraps from there, where Plait would saturate.
    return x if x.dtype == dtype else ops.cast(x, dtype)


def widened(x: Tensor) -> Tensor:
    """In the type in which PyTorch's kernels compute with it."""
    return as_type(x, "f32") if x.dtype in HALF_TYPES else x


def fixed(size: Size) -> int:
    """For an op whose number of steps depends on a size."""
    if not isinstance(size, int):
        raise Unsupported("it needs a fixed size where this has a named one")
    return size


def flat_where(condition: Tensor, x: Tensor) -> Tensor:
    """`x`, with a gradient of 0 where `condition` holds, even if a NaN arrives there."""
    return ops.where(condition, ops.stop_gradient(x), x)


def as_requested(x: Tensor, dtype: Any) -> Tensor:
    """For an op's `dtype` argument, which does hold under a later autocast."""
    return x if dtype is None else ops.cast(x, dtype_name(dtype))


def with_an_axis(x: Tensor) -> Tensor:
    """PyTorch lets a scalar have axis 0. The builder removes it from the result."""
    return x if x.rank else ops.reshape(x, [1])


def axes_of(x: Tensor, axes: Axes) -> list[int]:
    """Those of a reduction, for which none at all means every one."""
    chosen = [axes] if isinstance(axes, int) else axes
    return [axis % x.rank for axis in chosen] if chosen and x.rank else list(range(x.rank))


def pad_axis(x: Tensor, axis: int, before: Size, after: Size, value: float = 0) -> Tensor:
    widths: list[tuple[Size, Size]] = [(0, 0)] * x.rank
    widths[axis] = (before, after)
    return x if same(before, 0) and same(after, 0) else ops.pad(x, widths, value)
