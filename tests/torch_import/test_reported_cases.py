"""Programs that other tools were reported to refuse, each with the values that PyTorch gives."""

import math

import pytest
import torch
from comparison import as_list, assert_same, check
from model_sweep import eager, sweep
from sweep_transformers import example, loss
from torch import func, nn, tensor
from torch.nn import functional

import plait
import plait._torch.backend

NAN = math.nan


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def cube(x):
    return x**3


def gradient(fn):
    return func.grad(lambda x: fn(x).sum())


def penalty(w):
    x = torch.ones(2, requires_grad=True)
    return torch.autograd.grad((w @ x) ** 2, x, create_graph=True)[0]


def mean_of_bags(table):
    return functional.embedding_bag(tensor([0, 1, 1]), table[:, None], tensor([0, 2]))


def root_if_positive(x):
    return torch.cond(x.sum() > 0, lambda x: x.sqrt(), lambda x: 2 * x, (x,))


CASES = {
    "jacrev": (lambda x: func.jacrev(cube)(x).diagonal(), [1, 2], [3, 12]),
    "jacfwd": (lambda x: func.jacfwd(cube)(x).diagonal(), [1, 2], [3, 12]),
    "hessian": (lambda x: func.hessian(lambda x: cube(x).sum())(x).diagonal(), [1, 2], [6, 12]),
    "jvp": (lambda x: func.jvp(cube, (x,), (x,))[1], [1, 2], [3, 24]),
    "vjp": (lambda x: func.vjp(cube, x)[1](x)[0], [1, 2], [3, 24]),
    "create_graph": (gradient(penalty), [1, 2], [12, 12]),
    "cond": (gradient(root_if_positive), [0], [2]),
    "embedding_bag": (gradient(mean_of_bags), [1, 2, 3], [0.5, 1.5, 0]),
    "asinh": (torch.asinh, [1e30], [69.7707]),
    "acosh": (torch.acosh, [1e30], [69.7707]),
    "hypot": (lambda x: x.hypot(x), [1e30], [1.41421e30]),
    "log_erfc": (lambda x: x.erfc().log(), [9], [-83.7757]),
    "sinc": (torch.sinc, [0], [1]),
    "cummax": (lambda x: x.cummax(0).values, [1, 1, 0, NAN, 2], [1, 1, 1, NAN, NAN]),
    "cummax_places": (lambda x: x.cummax(0).indices, [1, 1, 0, NAN, 2], [0, 1, 1, 3, 3]),
    "bucketize": (lambda x: torch.bucketize(x, tensor([0, 1, 2])), [0.5, 1, NAN], [1, 1, 3]),
    "foreach": (lambda x: torch._foreach_norm(torch._foreach_add([x], 2))[0][None], [1, 2], [5]),
}


@pytest.mark.parametrize("name", CASES)
def test_values(name, device):
    fn, given, expected = CASES[name]
    x = tensor(given, dtype=torch.float32, device=device)
    actual = as_list(plait.from_torch(fn, x).compile(device)(x))[0]
    assert actual.tolist() == pytest.approx(expected, rel=1e-5, nan_ok=True)


def test_lerp_of_a_transposed_operand():
    check(lambda x, y: torch.lerp(x.T, y, 0.25), torch.randn(2, 3), torch.randn(3, 2))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("nests", [False, True])
def test_a_compiled_encoder_in_eval_with_a_padding_mask(nests, device):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=nests).to(device).eval()
    x = torch.randn(2, 5, 8, device=device)
    padding = (torch.arange(5) >= tensor([[5], [3]])).to(device)
    with torch.no_grad():
        actual = torch.compile(encoder, backend="plait")(x, src_key_padding_mask=padding)
        # Nested tensors leave zeros as padding, but the module never uses them under Dynamo.
        compared = ~padding if nests else ...
        assert_same([actual[compared]], [encoder(x, src_key_padding_mask=padding)[compared]])


class TriplesInPlace(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.mark_dirty(x.mul_(3))
        return x

    @staticmethod
    def backward(_, cotangent):
        return cotangent * 3


@pytest.mark.parametrize("returns_operand", [False, True])
def test_a_compiled_function_that_writes_its_input(returns_operand, device):
    def fn(x):
        y = x.clone()
        result = TriplesInPlace.apply(y)
        return y if returns_operand else result

    x = torch.ones(2, device=device, requires_grad=True)
    y = torch.compile(fn, backend="plait")(x)
    assert y.tolist() == torch.autograd.grad(y.sum(), x)[0].tolist() == [3, 3]


def test_two_compiled_steps_of_adam(device):
    w = nn.Parameter(tensor([1.0, 2], device=device))
    step = torch.compile(torch.optim.Adam([w], lr=0.1).step, backend="plait")
    for _ in range(2):
        w.grad = tensor([3.0, -4], device=device)
        step()
    assert w.tolist() == pytest.approx([0.8, 2.2], rel=1e-5)


def test_switch_transformers():
    """Its experts take sizes from the data. Its router calls `to` with the type that it has."""
    model, ids, mask = example("seq2seq", "switch_transformers")
    router = next(x for name, x in model.named_modules() if name.endswith("router"))
    x = torch.randn(2, 3, 32)
    assert_same(as_list(plait.from_torch(router, x).compile("reference")(x)), router(x))
    ours, theirs = (
        eager(f, model, ids, mask) for f in (torch.compile(loss, backend="plait"), loss)
    )
    assert_same([ours[0], *ours[1].values()], [theirs[0], *theirs[1].values()])


# One assigns to a buffer its own `to`, and the other asserts on an `item()`.
@pytest.mark.parametrize("name", ["causal/ctrl", "masked/xlm"])
def test_language_models(name):
    assert sweep(loss, lambda: example(*name.split("/"))) == ("held", "")
