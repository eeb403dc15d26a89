"""Which ops are decomposed, and by what.

PyTorch differentiates a composite op through its decomposition, so each of those is exact. Any
other op has a derivative of its own, which a decomposition may miss at a bound or a tie. Those come
in only by name, and with a test.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table

from plait._torch.converters.registry import overloads

FROM_PYTORCH = overloads("""
addcmul addcdiv lerp.Scalar lerp.Tensor frac isinf isposinf isneginf nan_to_num deg2rad rad2deg
softplus threshold hardshrink glu _prelu_kernel smooth_l1_loss linalg_vector_norm nansum aminmax
count_nonzero count_nonzero.dim_IntList trace diag_embed rot90 pixel_shuffle pixel_unshuffle
channel_shuffle im2col index_copy index_fill.int_Scalar index_fill.int_Tensor linalg_cross
_weight_norm_interface col2im addr heaviside soft_margin_loss
""")
OWN: dict[Any, Callable[..., Any]] = {}


def decomposition_of(op: Any) -> Any:
    if op in OWN:
        return OWN[op]
    if op in FROM_PYTORCH:
        return decomposition_table[op]
    is_pure = isinstance(op, torch._ops.OpOverload) and not op._schema.is_mutable
    return functools.partial(_composite, op) if is_pure and op._can_decompose() else None


def _composite(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    with torch._C.DisableTorchFunction():  # which would call `op` itself again
        return op.decompose(*args, **kwargs)


def defines(names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(decomposition: Callable[..., Any]) -> Callable[..., Any]:
        OWN.update(dict.fromkeys(overloads(names), decomposition))
        return decomposition

    return register
