"""For each ATen op that Plait has, a function that records it. Importing this registers them."""

from plait._torch.converters import (
    arithmetic,
    attention,
    creation,
    elementwise,
    indexing,
    layers,
    losses,
    random,
    recurrent,
    reductions,
    shapes,
    windows,
)
from plait._torch.converters.registry import CONVERTERS

__all__ = [
    "CONVERTERS",
    "arithmetic",
    "attention",
    "creation",
    "elementwise",
    "indexing",
    "layers",
    "losses",
    "random",
    "recurrent",
    "reductions",
    "shapes",
    "windows",
]
