"""Scaled dot-product attention."""

from typing import Any

import torch

from plait._core import Tensor, ops
from plait._torch.converters.registry import Call, converts
from plait._torch.ir.constants import without_repeats
from plait._torch.ir.sizes import is_named

# No score makes up for this, so its key gets a weight of exactly 0.
_HIDING_BIAS = -1e30


def _simplest_mask(call: Call, mask: Tensor, queries: int, keys: int) -> tuple[Tensor | None, bool]:
    """The mask and `causal`. Models that are traced spell out a causal mask, or one of all keys."""
    known = call.known(mask)
    if known is None:
        return mask, False
    known = without_repeats(known)
    is_seen = known if known.dtype == torch.bool else known == 0
    if known.dtype != torch.bool and not (is_seen | (known.double() <= _HIDING_BIAS)).all():
        return mask, False
    if is_seen.all():
        return None, False
    if (
        not is_named((queries, keys))
        and (is_seen == torch.ones(queries, keys, dtype=torch.bool).tril()).all()
    ):
        return None, True
    return mask, False


@converts("scaled_dot_product_attention")
def attention(
    call: Call,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Any,
    dropout_rate: float,
    causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    if mask is not None:
        mask, mask_is_causal = _simplest_mask(call, mask, q.shape[-2], k.shape[-2])
        causal = causal or mask_is_causal
    leading = call.shape[:-2]
    q = ops.broadcast_to(q, [*leading, *q.shape[-2:]])
    if enable_gqa and k.shape[-3] != v.shape[-3]:
        k, v = (ops.repeat_interleave(x, leading[-1] // x.shape[-3], -3) for x in (k, v))
    elif enable_gqa:
        leading[-1] = k.shape[-3]
    k, v = (ops.broadcast_to(x, [*leading, *x.shape[-2:]]) for x in (k, v))
    key = call.new_key() if dropout_rate else None
    return ops.attention(q, k, v, causal, mask, scale, dropout_rate, key)
