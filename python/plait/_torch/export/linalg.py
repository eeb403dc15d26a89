"""The factorisations in PyTorch's. `_core.with_lapack_calls` adds what those leave open."""

from collections.abc import Callable
from typing import Any

import torch
from torch import linalg


def _triangular_solve(a: Any, b: Any, lower: bool, unit_diagonal: bool) -> Any:
    return [linalg.solve_triangular(a, b, upper=not lower, unitriangular=bool(unit_diagonal))]


def _pivot_order(pivots: Any, size: int) -> Any:
    factors = pivots.new_zeros((), dtype=torch.float32).expand(
        pivots.shape[:-1] + (size,) + pivots.shape[-1:]  # noqa: RUF005 - a proxy cannot be unpacked
    )
    return [torch.lu_unpack(factors, pivots, unpack_data=False)[0].argmax(-2).int()]


# From the operands and the attributes to the results, by index.
RULES: dict[str, Callable[..., Any]] = {
    "cholesky": lambda a: linalg.cholesky_ex(a.tril() + a.tril(-1).mT),
    "triangular_solve": _triangular_solve,
    "lu": linalg.lu_factor_ex,
    "pivot_order": _pivot_order,
    "qr": lambda a, full: linalg.qr(a, "complete" if full else "reduced"),
    "eigh": linalg.eigh,
    "svd": lambda a, full: linalg.svd(a, bool(full)),
}
