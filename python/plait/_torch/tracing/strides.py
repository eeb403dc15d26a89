"""`as_strided` reads memory, and a graph has none. It is traced as a view of the flat tensor."""

from typing import Any

import torch

from plait._torch.ir.nodes import aten
from plait._torch.tracing.recorder import Recorder


def _start(recorder: Recorder, x: Any, offset: Any) -> Any:
    """Counted from the first element of `x`."""
    if offset is None:
        return 0
    owner = recorder.variable_of(x).chain()[-1].input
    if owner is not None and (recorder.is_under_autograd or owner.type.offset != 0):
        raise recorder.fail("as_strided has an offset into memory that starts before an input.")
    return offset - x.storage_offset()


def _view(recorder: Recorder, x: Any, shape: Any, strides: Any, start: Any) -> Any:
    in_memory_order = x.permute(sorted(range(x.ndim), key=lambda axis: -x.stride(axis)))
    reach = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    is_inside = 0 in shape or 0 <= start < x.numel() - reach
    if not (in_memory_order.is_contiguous() and is_inside):
        raise recorder.fail(
            "as_strided may read memory that is not its operand's.\nCall it on a contiguous "
            "tensor that has all of that."
        )
    return aten.as_strided.default(in_memory_order.view(-1)[start:], shape, strides)


def as_strided(
    recorder: Recorder, input: Any, size: Any, stride: Any, storage_offset: Any = None
) -> Any:
    return _view(recorder, input, size, stride, _start(recorder, input, storage_offset))


def as_strided_copy(recorder: Recorder, *args: Any, **kwargs: Any) -> Any:
    return as_strided(recorder, *args, **kwargs).clone(memory_format=torch.contiguous_format)
