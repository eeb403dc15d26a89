"""Ops that are imported as the simpler ops that define them. Importing this registers them."""

from plait._torch.decompositions import (
    experts,
    general,
    histograms,
    lists,
    losses,
    moves,
    sampling,
    statistics,
)
from plait._torch.decompositions.registry import decomposition_of, is_one_kernel

__all__ = [
    "decomposition_of",
    "experts",
    "general",
    "histograms",
    "is_one_kernel",
    "lists",
    "losses",
    "moves",
    "sampling",
    "statistics",
]
