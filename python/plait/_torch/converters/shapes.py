"""Ops that move elements by a fixed rule."""

import math
from collections.abc import Callable
from typing import Any

from plait._core import Tensor, max_size, min_size, ops, same_shape
from plait._torch.converters.promotion import rounded
from plait._torch.converters.registry import Call, as_type, converts, pad_axis
from plait._torch.ir.sizes import Size, clipped_range, from_start, is_named, same


@converts("""view reshape _unsafe_view flatten.using_ints unflatten.int unsqueeze squeeze
squeeze.dim squeeze.dims view_as reshape_as""")
def reshape(call: Call, x: Tensor, *_: Any) -> Tensor:
    return ops.reshape(x, call.shape)


@converts("expand expand_as")
def expand(call: Call, x: Tensor, _: Any, implicit: bool = False) -> Tensor:
    return ops.broadcast_to(x, call.shape)


@converts("permute")
def permute(_: Call, x: Tensor, axes: list[int]) -> Tensor:
    return ops.transpose(x, [axis % x.rank for axis in axes])


@converts("transpose.int t")
def transpose(_: Call, x: Tensor, a: int = 0, b: int = -1) -> Tensor:
    return ops.swap_axes(x, a, b) if x.rank > 1 else x


@converts("slice.Tensor")
def slice_axis(
    call: Call, x: Tensor, axis: int, start: Size | None, stop: Size | None, step: int
) -> Tensor:
    if same_shape(call.shape, x.shape):
        return x
    start, stop = clipped_range(start, stop, x.shape[axis])
    piece = call.pieces.read(x, axis, start, stop) if step == 1 else None
    return ops.slice(x, axis, start, stop, step) if piece is None else piece


@converts("select.int")
def select(call: Call, x: Tensor, axis: int, index: Size) -> Tensor:
    start = from_start(index, x.shape[axis])
    piece = call.pieces.read(x, axis, start, start + 1)
    return ops.select(x, axis, index) if piece is None else ops.reshape(piece, call.shape)


@converts("unbind.int")
def unbind(_: Call, x: Tensor, axis: int) -> list[Tensor]:
    return [ops.select(x, axis, index) for index in range(x.shape[axis])]


@converts("split.Tensor split_with_sizes unsafe_split.Tensor")
def split(call: Call, x: Tensor, _: Any, axis: int) -> list[Tensor]:
    return ops.split(x, [type.shape[axis] for type in call.types], axis)


@converts("cat")
def concat(call: Call, parts: list[Tensor], axis: int) -> Tensor:
    # A part of shape [0] fits any others.
    kept = [as_type(part, call.dtype) for part in parts if not same_shape(part.shape, [0])]
    if not kept:
        return ops.zeros(call.shape, call.dtype)
    return ops.concat(kept, axis) if len(kept) > 1 else kept[0]


@converts("stack")
def stack(call: Call, parts: list[Tensor], axis: int) -> Tensor:
    return ops.stack([as_type(part, call.dtype) for part in parts], axis)


@converts("flip")
def flip(_: Call, x: Tensor, axes: list[int]) -> Tensor:
    return ops.flip(x, axes) if x.rank else x


@converts("roll")
def roll(call: Call, x: Tensor, shifts: list[int], axes: list[int]) -> Tensor:
    if not axes:
        return ops.reshape(roll(call, ops.flatten(x), shifts, [0]), call.shape)
    for shift, axis in zip(shifts, axes, strict=True):
        x = ops.roll(x, shift, axis)
    return x


@converts("repeat")
def repeat(_: Call, x: Tensor, counts: list[int]) -> Tensor:
    return ops.tile(ops.reshape(x, [1] * (len(counts) - x.rank) + [*x.shape]), counts)


@converts("tril")
def tril(_: Call, x: Tensor, diagonal: int) -> Tensor:
    return ops.tril(x, diagonal)


@converts("triu")
def triu(_: Call, x: Tensor, diagonal: int) -> Tensor:
    return ops.triu(x, diagonal)


@converts("unfold")
def unfold(call: Call, x: Tensor, axis: int, size: int, step: int) -> Tensor:
    if not x.rank:
        return ops.broadcast_to(x, call.shape)
    positions = ops.unsqueeze(ops.iota(call.shape[axis % x.rank]) * step, 1) + ops.iota(size)
    return ops.move_axis(ops.take(x, axis, positions), axis % x.rank + 1, -1)


@converts("diagonal")
def diagonal(call: Call, x: Tensor, offset: int, first: int, second: int) -> Tensor:
    axes = [first % x.rank, second % x.rank]
    x = ops.transpose(x, [axis for axis in range(x.rank) if axis not in axes] + axes)
    columns, count = x.shape[-1], call.shape[-1]
    flat = ops.reshape(x, [*x.shape[:-2], math.prod(x.shape[-2:])])
    start = offset if offset >= 0 else -offset * columns
    if is_named(x.shape[-2:]):  # A slice has a fixed step.
        return ops.take(flat, -1, ops.iota(count) * (columns + 1) + start)
    return ops.slice(flat, -1, start, start + count * (columns + 1), columns + 1)


def _cropped(x: Tensor, axis: int, before: Size, after: Size) -> Tensor:
    """By those widths of a padding that are negative."""
    start, stop = max_size(-before, 0), x.shape[axis] + min_size(after, 0)
    return x if same(stop - start, x.shape[axis]) else ops.slice(x, axis, start, stop)


@converts("constant_pad_nd")
def pad_with_value(call: Call, x: Tensor, widths: list[int], value: float) -> Tensor:
    pairs = zip(widths[::2], widths[1::2], strict=True)
    for axis, (before, after) in zip(range(x.rank - 1, -1, -1), pairs, strict=False):
        x = pad_axis(x, axis, max_size(before, 0), max_size(after, 0), rounded(value, call.dtype))
        x = _cropped(x, axis, before, after)
    return x


# Where each place of the result is read, also beyond the ends of an axis.
_BORDERS: dict[str, Callable[[Tensor, Size], Tensor]] = {
    "reflect": lambda places, size: -ops.abs(ops.abs(places) - (size - 1)) + (size - 1),
    "replicate": lambda places, size: ops.clamp(places, 0, size - 1),
    "circular": ops.remainder,
}


@converts("pad")
def pad(call: Call, x: Tensor, widths: list[int], mode: str, value: float | None) -> Tensor:
    before: Size
    if mode == "constant":
        return pad_with_value(call, x, widths, value or 0)
    for pair in range(len(widths) // 2):
        axis = x.rank - 1 - pair
        before, after = widths[2 * pair : 2 * pair + 2]
        if mode == "circular":  # It wraps around what is left after cropping.
            x, before = _cropped(x, axis, before, after), max_size(before, 0)
        places = ops.iota(call.shape[axis]) - before
        x = ops.take(x, axis, _BORDERS[mode](places, x.shape[axis]))
    return x
