"""Recurrent layers and their cells. A fixed length is unrolled, and a named one is a scan."""

from collections.abc import Callable, Sequence
from typing import Any

from plait._core import Tensor, ops, scan_with
from plait._torch.converters.random import dropout
from plait._torch.converters.registry import Call, as_type, converts

# From the input's and the hidden state's terms of the gates, and the states, to the next states.
Step = Callable[[Tensor, Tensor, Sequence[Tensor]], list[Tensor]]

# A layer hands its outputs on in spans of this many steps, so that the next one runs beside it.
_SPAN = 16


def _tanh_step(of_input: Tensor, of_hidden: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
    return [ops.tanh(ops.add(of_input, of_hidden))]


def _relu_step(of_input: Tensor, of_hidden: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
    return [ops.relu(ops.add(of_input, of_hidden))]


def _gru_step(of_input: Tensor, of_hidden: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
    x, h = ops.chunk(of_input, 3, -1), ops.chunk(of_hidden, 3, -1)
    reset, update = (ops.sigmoid(ops.add(x[gate], h[gate])) for gate in (0, 1))
    candidate = ops.tanh(ops.add(x[2], ops.multiply(reset, h[2])))
    return [ops.add(candidate, ops.multiply(update, ops.subtract(states[0], candidate)))]


def _lstm_step(of_input: Tensor, of_hidden: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
    write, forget, candidate, read = ops.chunk(ops.add(of_input, of_hidden), 4, -1)
    kept = ops.multiply(ops.sigmoid(forget), states[1])
    cell = ops.add(kept, ops.multiply(ops.sigmoid(write), ops.tanh(candidate)))
    return [ops.multiply(ops.sigmoid(read), ops.tanh(cell)), cell]


_STEPS = {"rnn_tanh": _tanh_step, "rnn_relu": _relu_step, "gru": _gru_step, "lstm": _lstm_step}


def _step_of(call: Call) -> Step:
    return _STEPS[call.op.overloadpacket.__name__.removesuffix("_cell")]


def _in_result_type(call: Call, tensors: Any) -> list[Any]:
    """Under torch.autocast, the operands may have other types."""
    listed = tensors if isinstance(tensors, list | tuple) else [tensors]
    return [None if x is None else as_type(x, call.dtype) for x in listed]


@converts(" ".join(f"{name}_cell" for name in _STEPS))
def cell(call: Call, x: Tensor, given: Any, *params: Tensor | None) -> Any:
    x, w_ih, w_hh, b_ih, b_hh = _in_result_type(call, [x, *params])
    states = _in_result_type(call, given)
    of_input, of_hidden = ops.linear(x, w_ih, b_ih), ops.linear(states[0], w_hh, b_hh)
    states = _step_of(call)(of_input, of_hidden, states)
    return states if len(states) > 1 else states[0]


def _sweep(
    step: Step,
    spans: Sequence[Tensor],
    states: list[Tensor],
    params: Sequence[Any],
    has_biases: bool,
    backwards: bool,
) -> tuple[list[Tensor], list[Tensor]]:
    """One direction of one layer, along axis 0. Gives each step's output, and the last states.

    With a named length, the outputs are one tensor.
    """
    w_ih, w_hh, *rest = params
    b_ih, b_hh = rest[:2] if has_biases else (None, None)
    projection = rest[2:] if has_biases else rest
    if b_ih is not None and b_hh is not None and step is not _gru_step:
        # Outside the loop it costs nothing, and nor does its gradient.
        b_ih, b_hh = ops.add(b_ih, b_hh), None
    products = [ops.linear(x, w_ih, b_ih) for x in spans]

    def advance(given: Sequence[Tensor]) -> list[Tensor]:
        *before, of_input = given
        after = step(of_input, ops.linear(before[0], w_hh, b_hh), before)
        if projection:
            after[0] = ops.linear(after[0], projection[0])
        return [*after, after[0]]

    if not isinstance(products[0].shape[0], int):
        *states, output = scan_with(advance, states, products[0], backwards)
        return [output], states
    terms = [ops.select(x, 0, time) for x in products for time in range(x.shape[0])]
    outputs = []
    for of_input in reversed(terms) if backwards else terms:
        *states, output = advance([*states, of_input])
        outputs.append(output)
    return outputs[::-1] if backwards else outputs, states


@converts(" ".join(f"{name}.input" for name in _STEPS))
def layers(
    call: Call,
    x: Tensor,
    given: Any,
    params: Sequence[Tensor],
    has_biases: bool,
    count: int,
    dropout_rate: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> list[Tensor]:
    directions = (False, True) if is_bidirectional else (False,)
    params_each = len(params) // (count * len(directions))
    params, given = _in_result_type(call, params), _in_result_type(call, given)
    spans = _in_result_type(call, ops.swap_axes(x, 0, 1) if is_batch_first else x)
    length = spans[0].shape[0]
    last_states: list[list[Tensor]] = []
    for layer in range(count):
        if layer and dropout_rate and is_training:
            spans = [dropout(call, x, dropout_rate, True) for x in spans]
        outputs = []
        for backwards in directions:
            row = len(last_states)
            own_params = params[row * params_each : (row + 1) * params_each]
            first = [ops.select(states, 0, row) for states in given]
            output, last = _sweep(_step_of(call), spans, first, own_params, has_biases, backwards)
            outputs.append(output)
            last_states.append(last)
        if not isinstance(length, int):
            spans = [ops.concat([whole for (whole,) in outputs], -1)]
            continue
        size = length if is_bidirectional or layer + 1 == count else _SPAN
        spans = [
            ops.concat([ops.stack(steps[start : start + size]) for steps in outputs], -1)
            for start in range(0, length, size)
        ]
    y = ops.swap_axes(spans[0], 0, 1) if is_batch_first else spans[0]
    return [y, *map(ops.stack, zip(*last_states, strict=True))]
