"""The results of a recurrent layer without data. PyTorch would walk through every step for them."""

from typing import Any

import torch

from plait._torch.ir.nodes import aten

_OPS = {name: getattr(aten, name).input for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")}
_BY_FUNCTION = {f: op for name, op in _OPS.items() for f in (getattr(torch, name), op)}
_PARAMETERS = [
    "input",
    "hx",
    "params",
    "has_biases",
    "num_layers",
    "dropout",
    "train",
    "bidirectional",
    "batch_first",
]


def call_of(func: Any, args: Any, kwargs: Any) -> tuple[Any, Any] | None:
    """The op and its arguments, if this calls such a layer on a tensor that is not packed."""
    if func not in _BY_FUNCTION or set(kwargs) != set(_PARAMETERS[len(args) :]):
        return None
    every = (*args, *(kwargs[name] for name in _PARAMETERS[len(args) :]))
    is_packed = not isinstance(every[_PARAMETERS.index("has_biases")], bool)
    return None if is_packed else (_BY_FUNCTION[func], every)


def results_of(op: Any, args: Any) -> tuple[Any, ...]:
    """Two steps check the arguments, and show the types and the order in memory."""
    x, given, *rest = args
    time = int(args[_PARAMETERS.index("batch_first")])
    if isinstance(x.shape[time], int):
        start = x.narrow(time, 0, min(2, x.shape[time]))
    else:
        start = x.new_empty((*x.shape[:time], 2, *x.shape[time + 1 :]))
    short, *states = op(start, given, *rest)
    shape = [*x.shape[:2], short.shape[2]]
    order = (0, 1, 2) if short.is_contiguous() else (1, 0, 2)
    output = torch.empty_permuted(shape, order, dtype=short.dtype, device=short.device)
    # Without data, PyTorch may give the last states a further axis.
    firsts = given if isinstance(given, list | tuple) else [given]
    return output, *(
        state.new_empty(first.shape) for state, first in zip(states, firsts, strict=True)
    )
