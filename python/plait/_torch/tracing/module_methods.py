"""Methods of PyTorch's modules that a trace cannot follow as they are written."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from plait._error import Error
from plait._torch import internals
from plait._torch.ir.nodes import is_differentiable


def _to(fail: Callable[[str], Error], module: Any, /, *args: Any, **kwargs: Any) -> Any:
    """PyTorch assigns to each parameter's `.data`, even if that changes nothing."""
    device, dtype, _, layout = internals.PARSE_TO(*args, **kwargs)
    for x in (*module.parameters(), *module.buffers()):
        moves = device not in (None, x.device, torch.device(x.device.type))
        if (
            moves
            or layout is not None
            or (is_differentiable(x.dtype) and dtype not in (None, x.dtype))
        ):
            raise fail("a to() that changes a module cannot be captured.\nCall it beforehand.")
    return module


def _batch_norm(norm: Any, input: Any) -> Any:
    """Without a momentum, PyTorch turns the count of batches into a Python number."""
    if norm.momentum is not None or not (norm.training and norm.track_running_stats):
        return NotImplemented
    running = norm.running_mean, norm.running_var
    latest = [x.clone() for x in running]
    result = torch.nn.functional.batch_norm(
        input, *latest, norm.weight, norm.bias, True, 1.0, norm.eps
    )
    count = norm.num_batches_tracked.add_(1)
    for old, new in zip(running, latest, strict=True):
        old.add_((new - old) / count)
    return result


def _replaced(owner: Any, name: str, is_ours: Callable[[], bool], ours: Any) -> Any:
    theirs = getattr(owner, name)

    def method(*args: Any, **kwargs: Any) -> Any:
        result = ours(*args, **kwargs) if is_ours() else NotImplemented
        return theirs(*args, **kwargs) if result is NotImplemented else result

    return mock.patch.object(owner, name, method)


@contextlib.contextmanager
def traceable_methods(is_ours: Callable[[], bool], fail: Callable[[str], Error]) -> Iterator[None]:
    with (
        _replaced(torch.nn.Module, "to", is_ours, functools.partial(_to, fail)),
        _replaced(torch.nn.BatchNorm1d.__base__, "forward", is_ours, _batch_norm),
    ):
        yield
