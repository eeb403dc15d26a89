"""Ops that make a tensor. With fixed sizes and numbers they are constants, and never come here."""

from typing import Any

from plait._core import Tensor, ops
from plait._torch.converters.arithmetic import scaled
from plait._torch.converters.elementwise import filled
from plait._torch.converters.registry import Call, converts, is_float


@converts("""zeros zeros_like new_zeros empty.memory_format empty_like new_empty empty_strided
empty_permuted new_empty_strided""")
def zeros(call: Call, *_: Any, **options: Any) -> Tensor:
    return filled(call, 0)


@converts("ones ones_like new_ones")
def ones(call: Call, *_: Any, **options: Any) -> Tensor:
    return filled(call, 1)


@converts("full full_like new_full scalar_tensor")
def full(call: Call, *args: Any, **options: Any) -> Tensor:
    return filled(call, args[-1])


def _is_whole(x: Any) -> bool:
    return not is_float(x) if isinstance(x, Tensor) else isinstance(x, int)


@converts("arange arange.start arange.start_step")
def arange(call: Call, *args: Any, **options: Any) -> Tensor:
    start, _, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
    dtype = "i64" if _is_whole(start) and _is_whole(step) else "f64"
    steps: Tensor = scaled(ops.iota(call.shape[0], dtype), step)
    return steps if isinstance(start, int) and start == 0 else ops.add(steps, start)


@converts("eye eye.m")
def eye(call: Call, *_: Any, **options: Any) -> Tensor:
    rows, columns = map(ops.iota, call.shape)
    return ops.equal(ops.unsqueeze(rows, 1), columns)
