"""Plait's ops, for `plait.capture` and for passes. docs/ops.md lists them."""

from typing import Any

from plait import _arrays, _core
from plait._core.ops import *  # noqa: F403


def constant(value: Any) -> _core.Tensor:  # type: ignore[no-redef]
    """A copy of an array or a PyTorch tensor."""
    return _core.ops.constant(_arrays.to_array(value))
