"""torch.compile(model, backend="plait"). Importing this registers the name."""

from typing import Any

import torch

from plait._error import Error
from plait._torch import internals
from plait._torch.dynamo.dirty_inputs import may_mark_dirty
from plait._torch.dynamo.explanation import Explanation, recording

_OPTIONS = ("numerics", "allow_tf32", "deterministic", "threads", "memory_budget")


def backend(module: Any, example_inputs: Any, *, options: Any = None, mode: Any = None) -> Any:
    from plait._torch.dynamo.parts import CompiledGraph  # It imports SymPy.

    if mode is not None or not set(options or ()) <= set(_OPTIONS):
        raise Error(f"the plait backend has no modes, and only the options {', '.join(_OPTIONS)}.")
    if may_mark_dirty(module):
        raise internals.skip_frame("an autograd.Function writes into its argument")
    return CompiledGraph(module, dict(options or {})).__call__


def explain(fn: Any, /, *args: Any, **kwargs: Any) -> Explanation:
    with recording() as explanation:
        torch.compile(fn, backend="plait")(*args, **kwargs)
    return explanation


internals.register_backend(backend, "plait")
