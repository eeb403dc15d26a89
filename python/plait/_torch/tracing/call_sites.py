"""Finds the user's line and module for the op that is being called."""

import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from plait._torch.internals import MODULE_CALL

_PLAIT = f"{Path(__file__).parents[2]}/"
_PROBES = f"{_PLAIT}_torch/probes.py"  # which stand for users' code
_LIBRARIES = (f"{Path(torch.__file__).parent}/", _PLAIT, "<eval_with")


def is_library(file: str) -> bool:
    return file.startswith(_LIBRARIES) and file != _PROBES


def is_called_by_user(frame: FrameType) -> bool:
    """Whether the code that has called into Plait is anyone's but PyTorch's."""
    while frame.f_back and frame.f_code.co_filename.startswith(_PLAIT):
        frame = frame.f_back
    # Each further mode of the user's passes the call on.
    while frame.f_back and frame.f_code.co_name == "__torch_function__":
        frame = frame.f_back
    return not is_library(frame.f_code.co_filename)


def _frames_of_the_function(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None and not frame.f_code.co_filename.endswith("_torch/capture/call.py"):
        yield frame
        frame = frame.f_back


def is_importing(frame: FrameType) -> bool:
    """Whether the function that is captured is in the middle of an `import`."""
    files = (each.f_code.co_filename for each in _frames_of_the_function(frame))
    return any(file.startswith("<frozen importlib") for file in files)


def is_drawing_for_itself(frame: FrameType) -> bool:
    """`tempfile` names the lock of a progress bar, and SymPy shuffles the steps of a proof."""
    modules = (each.f_globals.get("__name__") for each in _frames_of_the_function(frame))
    return not {"tempfile", "sympy.core.assumptions"}.isdisjoint(modules)


def is_dispatching(frame: FrameType) -> bool:
    """Whether the trace is at work on an op from native code, as for `torch.Tensor(x)`."""
    codes = (each.f_code for each in _frames_of_the_function(frame))
    return any(x.co_name == "__torch_dispatch__" and is_library(x.co_filename) for x in codes)


class CallSites:
    def __init__(self) -> None:
        self._scopes: dict[int, tuple[Any, str]] = {}  # holds each module, so its id stays its own
        caller = sys._getframe(1)
        while caller.f_back and is_library(caller.f_code.co_filename):
            caller = caller.f_back
        # The frame itself would keep the caller's variables until the next garbage collection.
        self._caller_id, self._caller = id(caller), (caller.f_code.co_filename, caller.f_lineno)

    def name_modules(self, root: Any) -> None:
        if id(root) not in self._scopes:
            for name, module in root.named_modules():
                self._scopes.setdefault(id(module), (module, name.replace(".", "/")))

    def current(self) -> tuple[str, int, str]:
        """The innermost line that is not PyTorch's or Plait's, and the innermost module."""
        user: FrameType | None = None
        scope: str | None = None
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and id(frame) != self._caller_id and not (user and scope):
            if user is None and not is_library(frame.f_code.co_filename):
                user = frame
            elif not scope and frame.f_code is MODULE_CALL:
                scope = self._scopes.get(id(frame.f_locals["self"]), (None, None))[1]
            frame = frame.f_back
        file, line = (user.f_code.co_filename, user.f_lineno) if user else self._caller
        return file, line, scope or ""
