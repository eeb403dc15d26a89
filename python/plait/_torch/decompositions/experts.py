"""The grouped matmul of mixture-of-experts layers."""

from typing import Any

import torch

from plait._torch import internals
from plait._torch.decompositions.registry import defines


@defines("_grouped_mm", in_own_type=True)
def _grouped_matmul(x: Any, weights: Any, stops: Any, bias: Any, dtype: Any) -> Any:
    """Each group of rows is padded to whole blocks, and each block is multiplied by its weight.

    With blocks of the groups' mean size, that at most doubles the arithmetic and the weights.
    Rows after the last group, which PyTorch leaves uninitialised, are zeros.
    """
    if (x.ndim, weights.ndim) != (2, 3) or bias is not None or dtype not in (None, x.dtype):
        return NotImplemented
    count, groups = x.shape[0], weights.shape[0]
    height = torch.sym_max(count // groups, 1)
    blocks = torch.sym_max((count + groups * (height - 1)) // height, 1)
    stops = stops.long()
    sizes = stops.diff(prepend=stops.new_zeros(1))
    internals.ASSERT((sizes >= 0).all() & (stops[-1] <= count), "a group's offset is out of range")
    spans = (sizes + (height - 1)) // height
    ends = spans.cumsum(0)

    def owners(stops: Any, count: int) -> Any:
        return torch.bucketize(torch.arange(count, device=x.device), stops[:-1], right=True)

    rows = torch.arange(count, device=x.device)
    shifts = (ends - spans) * height - (stops - sizes)
    is_used = rows < stops[-1]
    slots = torch.where(is_used, rows + shifts.index_select(0, owners(stops, count)), 0)
    padded = x.new_zeros(blocks * height, x.shape[1])
    padded = padded.index_add(0, slots, torch.where(is_used[:, None], x, 0))
    products = padded.unflatten(0, (blocks, height)) @ weights.index_select(0, owners(ends, blocks))
    return torch.where(is_used[:, None], products.flatten(0, 1).index_select(0, slots), 0)
