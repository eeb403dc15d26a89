"""Searches in sorted tensors."""

from typing import Any

from plait._core import Tensor, ops
from plait._torch.converters.promotion import Operand, common_type, rounded
from plait._torch.converters.registry import Call, as_type, converts, fixed


def insertion_points(edges: Tensor, values: Tensor, is_right: bool) -> Tensor:
    """By bisection along the last axis. A NaN goes to the end."""
    size = fixed(edges.shape[-1])
    is_past = ops.greater if is_right else ops.greater_equal
    low, high = ops.zeros(values.shape, "i64"), ops.full(values.shape, size, "i64")
    for _ in range(size.bit_length()):
        middle = (low + high) // 2
        read = ops.take if edges.rank == 1 else ops.gather
        goes_left = is_past(read(edges, -1, ops.minimum(middle, size - 1)), values) | (low == high)
        low, high = ops.where(goes_left, low, middle + 1), ops.where(goes_left, middle, high)
    return low


@converts("searchsorted.Tensor searchsorted.Scalar")
def searchsorted(
    _: Call,
    edges: Tensor,
    values: Operand,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Any = None,
) -> Tensor:
    dtype = common_type(edges, values)
    if not isinstance(values, Tensor):
        values = ops.full([], rounded(values, dtype), dtype)
    edges = edges if sorter is None else ops.gather(edges, -1, sorter)
    return insertion_points(as_type(edges, dtype), as_type(values, dtype), right or side == "right")


@converts("bucketize.Tensor bucketize.Scalar")
def bucketize(call: Call, values: Operand, edges: Tensor, out_int32: bool, right: bool) -> Tensor:
    return searchsorted(call, edges, values, out_int32, right)
