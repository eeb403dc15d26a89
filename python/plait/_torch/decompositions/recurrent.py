"""Recurrent layers and their cells.

PyTorch's own decompositions pick a fused kernel by device and type, and lose the dropout between
layers.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

from plait._torch.decompositions.registry import defines

# From the input's and the hidden state's terms of the gates, and the states, to the next states.
Step = Callable[[Any, Any, Sequence[Any]], list[Any]]

# A layer hands its outputs on in spans of this many steps, so that the next one runs beside it.
_SPAN = 16


def _tanh_step(of_input: Any, of_hidden: Any, states: Sequence[Any]) -> list[Any]:
    return [(of_input + of_hidden).tanh()]


def _relu_step(of_input: Any, of_hidden: Any, states: Sequence[Any]) -> list[Any]:
    return [(of_input + of_hidden).relu()]


def _gru_step(of_input: Any, of_hidden: Any, states: Sequence[Any]) -> list[Any]:
    x, h = of_input.chunk(3, -1), of_hidden.chunk(3, -1)
    reset, update = (x[0] + h[0]).sigmoid(), (x[1] + h[1]).sigmoid()
    candidate = (x[2] + reset * h[2]).tanh()
    return [candidate + update * (states[0] - candidate)]


def _lstm_step(of_input: Any, of_hidden: Any, states: Sequence[Any]) -> list[Any]:
    write, forget, candidate, read = (of_input + of_hidden).chunk(4, -1)
    cell = forget.sigmoid() * states[1] + write.sigmoid() * candidate.tanh()
    return [read.sigmoid() * cell.tanh(), cell]


def _as_list(states: Any) -> list[Any]:
    return list(states) if isinstance(states, list | tuple) else [states]


def _cell(step: Step, x: Any, given: Any, w_ih: Any, w_hh: Any, b_ih: Any, b_hh: Any) -> list[Any]:
    states = _as_list(given)
    return step(functional.linear(x, w_ih, b_ih), functional.linear(states[0], w_hh, b_hh), states)


def _sweep(
    step: Step,
    spans: Sequence[Any],
    states: list[Any],
    params: Sequence[Any],
    has_biases: bool,
    backwards: bool,
) -> tuple[list[Any], list[Any]]:
    """One direction of one layer, along axis 0. Gives each step's output, and the last states."""
    w_ih, w_hh, *rest = params
    b_ih, b_hh, *projection = rest if has_biases else (None, None, *rest)
    if has_biases and step is not _gru_step:
        # Outside the loop it costs nothing, and nor does its gradient.
        b_ih, b_hh = b_ih + b_hh, None
    terms = [term for x in spans for term in functional.linear(x, w_ih, b_ih).unbind()]
    outputs = []
    for of_input in reversed(terms) if backwards else terms:
        states = step(of_input, functional.linear(states[0], w_hh, b_hh), states)
        if projection:
            states[0] = functional.linear(states[0], projection[0])
        outputs.append(states[0])
    return outputs[::-1] if backwards else outputs, states


def _layers(
    step: Step,
    x: Any,
    given: Any,
    params: Sequence[Any],
    has_biases: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> list[Any]:
    directions = (False, True) if is_bidirectional else (False,)
    params_each = len(params) // (layers * len(directions))
    spans = [x.transpose(0, 1) if is_batch_first else x]
    length = len(spans[0])
    last_states: list[list[Any]] = []
    for layer in range(layers):
        if layer and dropout and is_training:
            spans = [functional.dropout(x, dropout) for x in spans]
        outputs = []
        for backwards in directions:
            row = len(last_states)
            own_params = params[row * params_each : (row + 1) * params_each]
            first = [states[row] for states in _as_list(given)]
            output, last = _sweep(step, spans, first, own_params, has_biases, backwards)
            outputs.append(output)
            last_states.append(last)
        size = length if is_bidirectional or layer + 1 == layers else _SPAN
        spans = [
            torch.cat([torch.stack(steps[at : at + size]) for steps in outputs], -1)
            for at in range(0, length, size)
        ]
    x = spans[0].transpose(0, 1) if is_batch_first else spans[0]
    return [x, *map(torch.stack, zip(*last_states, strict=True))]


_STEPS = {"rnn_tanh": _tanh_step, "rnn_relu": _relu_step, "gru": _gru_step, "lstm": _lstm_step}
for _name, _step in _STEPS.items():
    defines(f"{_name}.input")(functools.partial(_layers, _step))
    defines(f"{_name}_cell")(functools.partial(_cell, _step))
