"""Graphs of tensor programs, with grad, vmap and autocast in any order.

Importing this does not import PyTorch. docs/python.md is the manual.
"""

from collections.abc import Callable
from typing import Any

from plait import _core, ops
from plait._arrays import TensorType, make_key, make_secure_key, poisson_batch
from plait._capture import capture, custom_vjp, replay
from plait._checks import (
    CheckFailed,
    Report,
    check_device_results,
    check_grads,
    check_nan,
    check_rounding,
    minimize,
    profile,
)
from plait._communicator import Communicator
from plait._core import Dim, Tensor, autocast_scope, name_scope
from plait._devices import Devices, devices
from plait._diff import Diff, diff
from plait._error import Error
from plait._graph import Graph, PassReport, load
from plait._nodes import Node, Value
from plait._passes import Pass, node_pass, pattern_pass
from plait._program import Program
from plait._trees import Outputs
from plait._tuning import TunedPolicy, Tuning, tune

__all__ = [
    "CheckFailed",
    "Communicator",
    "Devices",
    "Diff",
    "Dim",
    "Error",
    "Graph",
    "Node",
    "Outputs",
    "Pass",
    "PassReport",
    "Program",
    "Report",
    "Tensor",
    "TensorType",
    "TunedPolicy",
    "Tuning",
    "Value",
    "autocast_scope",
    "capture",
    "check_device_results",
    "check_grads",
    "check_nan",
    "check_rounding",
    "custom_vjp",
    "devices",
    "diff",
    "explain",
    "from_torch",
    "load",
    "make_key",
    "make_secure_key",
    "minimize",
    "name_scope",
    "node_pass",
    "ops",
    "pattern_pass",
    "poisson_batch",
    "profile",
    "replay",
    "tune",
]
__version__: str = _core.version()


def explain(module_or_function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls it once under `torch.compile(backend="plait")`, and says what ran in PyTorch."""
    from plait._torch import backend

    return backend.explain(module_or_function, *args, **kwargs)


def from_torch(module_or_function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Graph:
    """Captures what a PyTorch module or function does with arguments like these.

    `dims={"x": {0: plait.Dim("n", max=64)}}` names the sizes that may vary, by argument and axis.
    """
    from plait._torch import importer

    return importer.from_torch(module_or_function, *args, **kwargs)
