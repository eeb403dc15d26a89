"""Graphs of tensor programs, with grad, vmap and autocast in any order.

Importing this does not import PyTorch. docs/python.md is the manual.
"""

from collections.abc import Callable
from typing import Any

from plait import _core
from plait._arrays import TensorType, make_key
from plait._devices import Devices, devices
from plait._diff import Diff, diff
from plait._error import Error
from plait._graph import Graph, load
from plait._nodes import Node, Value
from plait._program import Program
from plait._trees import Outputs

__all__ = [
    "Devices",
    "Diff",
    "Error",
    "Graph",
    "Node",
    "Outputs",
    "Program",
    "TensorType",
    "Value",
    "devices",
    "diff",
    "from_torch",
    "load",
    "make_key",
]
__version__: str = _core.version()


def from_torch(module_or_function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Graph:
    """Captures what a PyTorch module or function does with arguments like these."""
    from plait._torch import importer

    return importer.from_torch(module_or_function, *args, **kwargs)
