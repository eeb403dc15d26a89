"""Searches in sorted tensors."""

from typing import Any

from plait._core import Tensor, ops
from plait._torch.converters.promotion import Operand, common_type, rounded
from plait._torch.converters.registry import Call, as_type, converts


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
    return ops.searchsorted(as_type(edges, dtype), as_type(values, dtype), right or side == "right")


@converts("bucketize.Tensor bucketize.Scalar")
def bucketize(call: Call, values: Operand, edges: Tensor, out_int32: bool, right: bool) -> Tensor:
    return searchsorted(call, edges, values, out_int32, right)
