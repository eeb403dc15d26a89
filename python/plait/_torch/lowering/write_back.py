"""The new value of a tensor after a view of it was written."""

import math

import torch

from plait._core import Tensor, ops, same_shape
from plait._torch.converters.registry import Call, Unsupported, as_type, overloads
from plait._torch.ir.constants import as_constant
from plait._torch.ir.nodes import View, aten
from plait._torch.ir.sizes import Size, clipped_range, from_start

_RESHAPES = overloads("""view reshape _unsafe_view flatten.using_ints unflatten.int unsqueeze
squeeze squeeze.dim squeeze.dims view_as reshape_as alias detach to.dtype to.device to.dtype_layout
to.other type_as""")


def write_back(call: Call, base: Tensor, view: View, value: Tensor) -> Tensor:
    if view.op in _RESHAPES:
        return ops.reshape(value, base.shape)
    if view.op == aten.select.int:
        axis, index = view.args
        start = from_start(index, base.shape[axis])
        return _with_range(call, base, axis, start, ops.unsqueeze(value, axis))
    if view.op == aten.slice.Tensor and view.args[3] == 1:
        axis, start, stop, _ = view.args
        start = clipped_range(start, stop, base.shape[axis])[0]
        return _with_range(call, base, axis, start, value)
    if view.op == aten.narrow.default:
        axis, start, _ = view.args
        return _with_range(call, base, axis, from_start(start, base.shape[axis]), value)
    reads_memory = view.op == aten.as_strided.default and (base.rank, view.args[2]) != (1, None)
    if reads_memory or view.op == aten.view.dtype:
        raise Unsupported(f"it writes through {view.op}")
    return _by_positions(call, base, view, as_type(value, base.dtype))


def _with_range(call: Call, base: Tensor, axis: int, start: Size, value: Tensor) -> Tensor:
    is_whole = same_shape(value.shape, base.shape)
    return value if is_whole else call.pieces.write(base, axis, start, value)


def _by_positions(call: Call, base: Tensor, view: View, value: Tensor) -> Tensor:
    """PyTorch applies the view to the elements' own positions."""
    count = math.prod(base.shape)
    numbered = torch.arange(count).reshape(base.shape)
    positions = view(numbered).flatten()
    if positions.unique().numel() < positions.numel():
        raise Unsupported(f"it writes through {view.op}, whose elements share memory")
    if not positions.numel():
        return base
    sources = torch.full([count], -1).index_copy(0, positions, torch.arange(positions.numel()))
    sources = sources.reshape(base.shape)
    moved = ops.take(ops.reshape(value, [positions.numel()]), 0, as_constant(sources.clamp(min=0)))
    return ops.where(as_constant(sources >= 0), moved, base)
