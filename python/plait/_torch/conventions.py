"""Gradients that differ between PyTorch's releases. The installed one is asked."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from plait._torch import internals


def _slope(fn: Callable[[Any], Any]) -> float:
    """At a tensor with one 0."""
    # A checkpoint around a compiled call would count what this saves.
    own_hooks = torch.autograd.graph.saved_tensors_hooks(torch.detach, torch.detach)
    with internals.untraced(), internals.without_users_modes(), torch.enable_grad(), own_hooks:
        x = torch.zeros(1, requires_grad=True)
        return float(torch.autograd.grad(fn(x).sum(), x)[0])


@functools.cache
def share_at_tie(name: str, with_tensor: bool = True) -> float:
    """The first operand's share of the gradient of torch.<name>, if it equals the second."""
    share = _slope(lambda x: getattr(torch, name)(x, torch.zeros(1) if with_tensor else 0))
    if share not in (0, 0.5, 1):
        raise internals.unsupported_version(f"{name} has a slope of {share} at a tie.")
    return share


@functools.cache
def has_slope_in_unread_triangle(inverts: bool) -> bool:
    """Of the factor in cholesky_inverse, or else in cholesky_solve."""

    def solve(x: Any) -> Any:
        factor = torch.eye(2) + x * torch.ones(2, 2).triu(1)
        return factor.cholesky_inverse() if inverts else torch.ones(2, 1).cholesky_solve(factor)

    return _slope(solve) != 0
