"""Finds the user's line and module for the op that is being called."""

import sys
from pathlib import Path
from types import FrameType
from typing import Any

import torch

_LIBRARIES = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parent.parent}/", "<eval_with")
_MODULE_CALL = torch.nn.Module._call_impl.__code__


def is_library(file: str) -> bool:
    return file.startswith(_LIBRARIES)


class CallSites:
    def __init__(self) -> None:
        self._scopes: dict[int, tuple[Any, str]] = {}  # holds each module, so its id stays its own
        self._outermost = sys._getframe(1)
        while self._outermost.f_back and is_library(self._outermost.f_code.co_filename):
            self._outermost = self._outermost.f_back

    def name_modules(self, root: Any) -> None:
        if id(root) not in self._scopes:
            for name, module in root.named_modules():
                self._scopes.setdefault(id(module), (module, name.replace(".", "/")))

    def current(self) -> tuple[str, int, str]:
        """The innermost line that is not PyTorch's or Plait's, and the innermost module."""
        user: FrameType | None = None
        scope: str | None = None
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self._outermost and not (user and scope):
            if user is None and not is_library(frame.f_code.co_filename):
                user = frame
            elif not scope and frame.f_code is _MODULE_CALL:
                scope = self._scopes.get(id(frame.f_locals["self"]), (None, None))[1]
            frame = frame.f_back
        user = user or self._outermost
        return user.f_code.co_filename, user.f_lineno, scope or ""
