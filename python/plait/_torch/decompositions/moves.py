"""Ops that move elements, and compute nothing."""

from typing import Any

import torch

from plait._torch import internals
from plait._torch.converters.registry import overloads
from plait._torch.decompositions.registry import defines
from plait._torch.ir.nodes import aten

_VIEWS = """alias diagonal expand narrow permute select.int slice.Tensor split.Tensor
split_with_sizes squeeze squeeze.dim squeeze.dims t transpose.int unbind.int unfold unsqueeze"""

for _name, _view in zip(_VIEWS.split(), overloads(_VIEWS), strict=True):
    defines("{}_copy{}{}".format(*_name.partition(".")), in_own_type=True)(_view)
defines("view_copy", in_own_type=True)(torch.reshape)


@defines("take", in_own_type=True)
def _take(x: Any, indices: Any) -> Any:
    return aten.index(x.flatten(), [indices])


@defines("put", in_own_type=True)
def _put(x: Any, indices: Any, source: Any, accumulate: bool) -> Any:
    return x.flatten().index_put([indices.flatten()], source.flatten(), accumulate).view(x.shape)


@defines("block_diag", in_own_type=True)
def _block_diag(parts: list[Any]) -> Any:
    parts = list(map(torch.atleast_2d, parts))
    width, start, rows = sum(part.shape[1] for part in parts), 0, []
    for part in parts:
        rows.append(aten.constant_pad_nd(part, [start, width - start - part.shape[1]]))
        start += part.shape[1]
    return torch.cat(rows)


@defines("nonzero_static", in_own_type=True)
def _nonzero_static(x: Any, size: int, fill_value: int) -> Any:
    indices = torch.arange(size, device=x.device)
    places = torch.searchsorted((x != 0).flatten().cumsum(0), indices, right=True)
    if not x.numel() or not x.ndim:
        return indices.new_full((size, x.ndim), fill_value)
    rest, columns = places, []
    for length in reversed(x.shape):
        columns.append(rest % length)
        rest = rest // length
    return torch.where(places[:, None] < x.numel(), torch.stack(columns[::-1], 1), fill_value)


@defines("diagonal_scatter", in_own_type=True)
def _diagonal_scatter(x: Any, part: Any, *where: int) -> Any:
    result = x.clone()
    result.diagonal(*where).copy_(part)
    return result


@defines("select_scatter", in_own_type=True)
def _select_scatter(x: Any, part: Any, axis: int, index: int) -> Any:
    result = x.clone()
    result.select(axis, index).copy_(part)
    return result


@defines("slice_scatter", in_own_type=True)
def _slice_scatter(x: Any, part: Any, *where: int | None) -> Any:
    result = x.clone()
    aten.slice(result, *where).copy_(part)
    return result


@defines("masked_scatter", in_own_type=True)
def _masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    positions = torch.where(mask, mask.flatten().cumsum(0).view(mask.shape) - 1, 0)
    internals.ASSERT(mask.sum() <= source.numel(), "masked_scatter has too few elements")
    return torch.where(mask, _take(source, positions), x) if source.numel() else x


@defines("repeat_interleave.self_int", in_own_type=True)
def _repeat_interleave(x: Any, count: int, axis: int | None, output_size: int | None) -> Any:
    x, axis = (x.flatten(), 0) if axis is None else (x, axis % x.ndim)
    shape = [*x.shape[: axis + 1], count, *x.shape[axis + 1 :]]
    return x.unsqueeze(axis + 1).expand(shape).flatten(axis, axis + 1)


def _clamped(x: Any, indices: list[Any]) -> list[Any]:
    """Where a mask hides an index, it may be out of range."""
    return [i if i is None else i.clamp(-n, n - 1) for i, n in zip(indices, x.shape, strict=False)]


@defines("_unsafe_masked_index", in_own_type=True)
def _masked_index(x: Any, mask: Any, indices: list[Any], fill: float) -> Any:
    if not x.numel():
        return NotImplemented
    return aten.index(x, _clamped(x, indices)).masked_fill(~mask, fill)


@defines("_unsafe_masked_index_put_accumulate")
def _masked_index_add(x: Any, mask: Any, indices: list[Any], values: Any) -> Any:
    if not x.numel():
        return x.clone()
    return aten.index_put(x, _clamped(x, indices), values.masked_fill(~mask, 0), True)


@defines("repeat_interleave.Tensor", in_own_type=True)
def _repeated_places(counts: Any, output_size: int) -> Any:
    is_valid = (counts >= 0).all() & (counts.sum() == output_size)
    internals.ASSERT(is_valid, "the counts of repeat_interleave do not add up to its output_size")
    places = torch.arange(output_size, device=counts.device)
    return torch.searchsorted(counts.cumsum(0), places, right=True)


@defines("as_strided", in_own_type=True)
def _as_strided(x: Any, shape: list[int], strides: list[int], offset: int | None) -> Any:
    """In the form that `tracing/strides.py` gives it."""
    if x.stride() != (1,) or offset is not None:
        return NotImplemented
    places = x.new_zeros((), dtype=torch.int64)
    for size, stride in zip(shape, strides, strict=True):
        places = places.unsqueeze(-1) + torch.arange(size, device=x.device) * stride
    return aten.index(x, [places])


@defines("max_pool2d_with_indices_backward")
def _max_pool_backward(cotangent: Any, x: Any, *rest: Any) -> Any:
    zeros = torch.zeros_like(x).flatten(-2)
    return zeros.scatter_add(-1, rest[-1].flatten(-2), cotangent.flatten(-2)).view(x.shape)


@defines("unfold_backward")
def _overlap_add(windows: Any, shape: list[int], axis: int, size: int, step: int) -> Any:
    if not shape:
        return NotImplemented
    axis %= len(shape)
    places = torch.arange(shape[axis], device=windows.device).unfold(0, size, step)
    terms = windows.movedim(-1, axis + 1).flatten(axis, axis + 1)
    terms = terms.expand(*shape[:axis], -1, *shape[axis + 1 :])
    return windows.new_zeros(shape).index_add(axis, places.flatten(), terms)
