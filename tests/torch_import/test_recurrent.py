"""Recurrent layers, whose kernels PyTorch picks by type and device."""

import pytest
import torch
from comparison import check
from torch import nn

import plait

LAYERS = {
    "lstm": lambda **options: nn.LSTM(4, 3, **options),
    "projected_lstm": lambda **options: nn.LSTM(4, 3, proj_size=2, **options),
    "gru": lambda **options: nn.GRU(4, 3, **options),
    "tanh": lambda **options: nn.RNN(4, 3, **options),
    "relu": lambda **options: nn.RNN(4, 3, nonlinearity="relu", **options),
}


def check_module(model, *args):
    """Also checks the gradients of its parameters."""
    names = [name for name, _ in model.named_parameters()]

    def call(*tensors):
        params = dict(zip(names, tensors[len(args) :], strict=True))
        x, *states = tensors[: len(args)]
        given = (tuple(states),) if len(states) == 2 else states
        return torch.func.functional_call(model, params, (x, *given))

    check(call, *args, *(x.detach() for x in model.parameters()))


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({}, (3, 4)),
        ({"num_layers": 2, "bidirectional": True, "batch_first": True}, (2, 3, 4)),
        ({"num_layers": 2, "bias": False, "dropout": 0.5}, (3, 1, 4)),
        ({"num_layers": 2}, (19, 1, 4)),  # more than one span
    ],
)
def test_layers(kind, dtype, options, shape):
    torch.manual_seed(0)
    model = LAYERS[kind](**options).to(dtype).eval()
    x = torch.randn(shape, dtype=dtype)
    last = model(x)[1]
    states = last if isinstance(last, tuple) else [last]
    check_module(model, x, *(torch.randn_like(state) for state in states))


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_cells(kind):
    torch.manual_seed(0)
    states = torch.randn(2 if kind is nn.LSTMCell else 1, 2, 3)
    check_module(kind(4, 3), torch.randn(2, 4), *states)


@pytest.mark.parametrize("kind", LAYERS)
def test_dropout_is_between_the_layers(kind):
    torch.manual_seed(0)
    x = torch.randn(5, 2, 4)
    # With all of it dropped, PyTorch's results do not depend on its draws.
    model = LAYERS[kind](num_layers=2, dropout=1.0)
    torch.testing.assert_close(plait.from_torch(model, x).compile("cpu")(x)[0], model(x)[0])

    program = plait.from_torch(LAYERS[kind](num_layers=2, dropout=0.5), x).compile("cpu")
    assert not torch.equal(program(x, plait.make_key(1))[0], program(x, plait.make_key(2))[0])


@pytest.mark.parametrize("kind", LAYERS)
def test_under_pytorchs_autocast_the_types_and_values_are_its_own(kind):
    torch.manual_seed(0)
    model, x = LAYERS[kind](num_layers=2), torch.randn(5, 2, 4)

    def lowered(x):
        with torch.autocast("cpu", torch.bfloat16):
            return model(x)[0]

    with torch.backends.mkldnn.flags(enabled=False):
        actual = plait.from_torch(lowered, x).compile("cpu")(x)
        torch.testing.assert_close(actual, lowered(x), rtol=0, atol=2**-6)
