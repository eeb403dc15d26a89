"""Which ops are decomposed, and by what.

PyTorch differentiates a composite op through its decomposition, so each of those is exact. Any
other op has a derivative of its own, which a decomposition may miss at a bound or a tie. Those come
in only by name, and with a test.
"""

import functools
from collections.abc import Callable
from typing import Any

from plait._torch import internals
from plait._torch.converters.registry import overloads

FROM_PYTORCH = overloads("""
addcmul addcdiv frac isinf isposinf isneginf nan_to_num deg2rad rad2deg
threshold hardshrink glu smooth_l1_loss nansum aminmax
count_nonzero count_nonzero.dim_IntList trace diag_embed rot90 pixel_shuffle pixel_unshuffle
channel_shuffle im2col index_copy index_fill.int_Scalar index_fill.int_Tensor linalg_cross
col2im addr heaviside soft_margin_loss _chunk_cat
""")
# These move elements, compare them in their own type, or are products that should run in it.
IN_OWN_TYPE = set(
    overloads("""
diag_embed rot90 pixel_shuffle pixel_unshuffle channel_shuffle im2col index_copy aminmax
index_fill.int_Scalar index_fill.int_Tensor nan_to_num isin.Tensor_Tensor bilinear hardshrink
softshrink _chunk_cat
""")
)
OWN: dict[Any, Callable[..., Any]] = {}


def decomposition_of(op: Any) -> Any:
    if op in OWN:
        return OWN[op]
    if op in FROM_PYTORCH:
        return internals.pytorchs_decomposition(op)
    if internals.is_composite(op) and not internals.schema_of(op).is_mutable:
        return functools.partial(internals.decompose_composite, op)
    return None


def is_one_kernel(op: Any) -> bool:
    """Whether PyTorch computes `op` on halves in f32, and rounds only its result."""
    return (op in OWN or op in FROM_PYTORCH) and op not in IN_OWN_TYPE


def defines(
    names: str, in_own_type: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(decomposition: Callable[..., Any]) -> Callable[..., Any]:
        OWN.update(dict.fromkeys(overloads(names), decomposition))
        IN_OWN_TYPE.update(overloads(names) if in_own_type else ())
        return decomposition

    return register
