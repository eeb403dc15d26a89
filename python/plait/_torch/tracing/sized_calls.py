"""Functions whose code in PyTorch needs a fixed size where Plait does not."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from plait._torch.decompositions.general import evenly_spaced
from plait._torch.ir.nodes import aten, size_of
from plait._torch.ir.sizes import same
from plait._torch.tracing.recorder import Recorder
from plait._torch.tracing.stand_ins import REDUCTIONS, by_function

_MAX_PIECES = 64


def _is_named(*sizes: Any) -> bool:
    return any(isinstance(size, torch.SymInt) for size in sizes)


def _cross_entropy(
    recorder: Recorder,
    input: Any,
    target: Any,
    weight: Any = None,
    size_average: Any = None,
    ignore_index: int = -100,
    reduce: Any = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    is_soft = target.is_floating_point() and input.ndim == target.ndim > 1
    if not is_soft or (size_average, reduce) != (None, None) or reduction not in REDUCTIONS:
        return NotImplemented
    if input.shape != target.shape:
        return NotImplemented
    shape = (input.shape[0], *input.shape[2:]) if reduction == "none" else ()

    def result(op: Any, args: Any) -> Any:
        """One example checks the other arguments, and shows the type."""
        one = (1, input.shape[1], *[1] * (input.ndim - 2))
        return op(args[0].new_empty(one), args[1].new_empty(one), *args[2:]).new_empty(shape)

    args = (input, target, weight, REDUCTIONS.index(reduction), ignore_index, label_smoothing)
    return recorder.record(aten.cross_entropy_loss.default, args, result)


def _binary_cross_entropy(
    _: Recorder,
    input: Any,
    target: Any,
    weight: Any = None,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> Any:
    if weight is None or (size_average, reduce) != (None, None) or reduction not in REDUCTIONS:
        return NotImplemented
    if input.shape != target.shape:
        return NotImplemented
    weight = weight.expand(target.shape)
    return aten.binary_cross_entropy(input, target, weight, REDUCTIONS.index(reduction))


def _take_along_dim(_: Recorder, input: Any, indices: Any, dim: int | None = None) -> Any:
    if dim is None:
        input, indices, dim = input.flatten(), indices.flatten(), 0
    if not input.ndim or input.ndim != indices.ndim:
        return NotImplemented
    x, places = input.movedim(dim, -1), indices.movedim(dim, -1)
    rows = torch.broadcast_shapes(x.shape[:-1], places.shape[:-1])
    places = torch.where(places < 0, places + x.shape[-1], places)
    return x.expand(*rows, -1).gather(-1, places.expand(*rows, -1)).movedim(-1, dim).contiguous()


def _chunk(recorder: Recorder, input: Any, chunks: int, dim: int = 0) -> Any:
    if not input.ndim or not _is_named(size := input.shape[dim]) or chunks < 1:
        return NotImplemented
    piece = (size + chunks - 1) // chunks
    last = size - piece * (chunks - 1)
    if not (same(size_of(last), size_of(piece)) or last > 0):
        raise recorder.fail(f"chunk would give fewer than {chunks} pieces.\nUse tensor_split.")
    return input.split_with_sizes([*[piece] * (chunks - 1), last], dim)


def _split(_: Recorder, tensor: Any, split_size: Any, dim: int = 0) -> Any:
    """Only into a fixed number of equal pieces."""
    if tensor.ndim and _is_named(split_size):
        for count in range(1, _MAX_PIECES + 1):
            if same(size_of(split_size) * count, size_of(tensor.shape[dim])):
                return tensor.split_with_sizes([split_size] * count, dim)
    return NotImplemented


def _tensor_split(_: Recorder, input: Any, sections: Any, dim: int = 0) -> Any:
    if not (input.ndim and isinstance(sections, int) and sections > 0):
        return NotImplemented
    sizes = [(input.shape[dim] + sections - 1 - i) // sections for i in range(sections - 1)]
    return input.split_with_sizes([*sizes, input.shape[dim] - sum(sizes)], dim)


def _fill_diagonal(_: Recorder, input: Any, fill_value: Any, wrap: bool = False) -> Any:
    if input.ndim != 2 or wrap:
        return NotImplemented
    rows, columns = (torch.arange(size, device=input.device) for size in input.shape)
    return input.masked_fill_(rows[:, None] == columns, fill_value)


def _linspace(
    _: Recorder, start: Any, end: Any, steps: Any, dtype: Any = None, device: Any = None
) -> Any:
    if not _is_named(steps):
        return NotImplemented
    dtype = dtype or torch.get_default_dtype()
    return evenly_spaced(start, end, steps, dtype, device).to(dtype)


def _full(_: Recorder, size: Any, fill_value: Any, **options: Any) -> Any:
    """With a comparison of sizes, as where torch.distributions asks if a matrix is square."""
    if not isinstance(fill_value, torch.SymBool):
        return NotImplemented
    return torch.full(size, bool(fill_value), **options)


_CALLS: dict[Any, Callable[..., Any]] = by_function(
    {
        "take_along_dim": _take_along_dim,
        "chunk": _chunk,
        "split": _split,
        "tensor_split": _tensor_split,
        "fill_diagonal_": _fill_diagonal,
        "linspace": _linspace,
        "full": _full,
    }
) | {
    functional.cross_entropy: _cross_entropy,
    functional.binary_cross_entropy: _binary_cross_entropy,
}


def result_of(recorder: Recorder, func: Any, args: Any, kwargs: Any) -> Any:
    """NotImplemented leaves the call to PyTorch, which also words the errors."""
    stand_in = _CALLS.get(func)
    if stand_in is None or not recorder.sizes.has_names():
        return NotImplemented
    try:
        inspect.signature(stand_in).bind(recorder, *args, **kwargs)
    except TypeError:
        return NotImplemented
    return stand_in(recorder, *args, **kwargs)
