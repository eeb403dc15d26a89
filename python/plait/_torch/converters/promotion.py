"""PyTorch's type promotion, in which a tensor without axes counts for less than one with them."""

import functools
from typing import Any

import torch

from plait._arrays import dtype_name, torch_dtype
from plait._core import Tensor, ops
from plait._torch.converters.registry import FLOAT_TYPES, HALF_TYPES, Call, as_type, is_float

Operand = Tensor | float


def common_type(*operands: Operand) -> str:
    def stand_in(x: Operand) -> Any:
        if not isinstance(x, Tensor):
            return x
        return torch.empty([1] * min(x.rank, 1), dtype=torch_dtype(x.dtype))

    def joined(a: Any, b: Any) -> Any:
        rank = max(getattr(a, "ndim", 0), getattr(b, "ndim", 0))
        return torch.empty([1] * rank, dtype=torch.result_type(a, b))

    return dtype_name(functools.reduce(joined, map(stand_in, operands)).dtype)


def rounded(number: float, dtype: str) -> float:
    """The value that `number` has as an element of that type."""
    exact = torch.tensor(number, dtype=torch.float64 if isinstance(number, float) else None)
    value: float = exact.to(torch_dtype(dtype)).item()
    return value


def promoted(call: Call, *operands: Operand, may_widen: bool = False) -> list[Any]:
    """Operands on which Plait, where rank plays no part, computes in PyTorch's type.

    With `may_widen`, a scalar beside half tensors keeps its precision, as in PyTorch's arithmetic.
    """
    dtype = common_type(*operands)
    if dtype not in FLOAT_TYPES and call.dtype in FLOAT_TYPES:
        dtype = call.dtype
    tensors = [x for x in operands if isinstance(x, Tensor)]
    leads = any(x.rank and x.dtype == dtype for x in tensors)
    widens = may_widen and dtype in HALF_TYPES

    def fitted(x: Operand) -> Operand:
        # As a number, it also leaves the type alone under a later autocast.
        if leads and isinstance(x, Tensor) and not x.rank and call.known(x) is not None:
            x = call.known(x).item()
        if not isinstance(x, Tensor):
            if dtype not in FLOAT_TYPES:
                return x
            if widens and rounded(x, dtype) != x:
                return ops.full([], float(x), "f32")
            return rounded(x, dtype) if dtype in HALF_TYPES else float(x)
        if x.rank and leads:
            return x
        return x if widens and is_float(x) and x.dtype != dtype else as_type(x, dtype)

    return [fitted(x) for x in operands]
