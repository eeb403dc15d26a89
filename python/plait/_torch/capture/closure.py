"""Names for the tensors and modules that a function finds outside its arguments."""

import contextlib
import functools
import itertools
from collections.abc import Container
from typing import Any

import torch

from plait._trees import CLOSURE


def _variables_of(fn: Any) -> dict[str, Any]:
    if isinstance(fn, functools.partial):
        return _variables_of(fn.func) | fn.keywords
    fn = fn.forward if isinstance(fn, torch.nn.Module) else fn
    if not hasattr(fn, "__code__"):
        return {}
    found = {name: fn.__globals__[name] for name in fn.__code__.co_names if name in fn.__globals__}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # an empty cell
            found[name] = cell.cell_contents
    return found


class Closure:
    def __init__(self, fn: Any, arguments: Container[str] = ()) -> None:
        self._tree = CLOSURE
        while self._tree in arguments:
            self._tree += "_"
        self._variables = {id(value): name for name, value in _variables_of(fn).items()}
        self._taken: set[str] = set()

    def name_of(self, value: Any) -> str:
        """After the function's own variable if there is one, and otherwise after the class."""
        stem = self._variables.get(id(value)) or type(value).__name__.lower()
        candidates = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
        name = next(name for name in candidates if name not in self._taken)
        self._taken.add(name)
        return f"{self._tree}.{name}"
