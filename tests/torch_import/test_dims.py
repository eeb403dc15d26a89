"""from_torch(dims=): one import against PyTorch at many sizes."""

import math

import pytest
import torch
from comparison import as_list, assert_same
from models import TASKS
from op_samples import ACTIVATIONS, FACTORIES, INDEXING, LOSSES, PRODUCTS, REDUCTIONS, SHAPES
from test_models import eager, errors
from test_ops import as_call, expressions
from torch.nn import functional

import plait
from plait._torch.ir.trees import tensors_in

N, T = plait.Dim("n", max=6), plait.Dim("t", min=1, max=9)
SIZES = [(3, 4), (0, 5), (1, 1), (6, 9), (2, 2)]


def write_ranges(x):
    y = x.clone()
    y[:, :2] = 0
    y[:, -1] *= 3
    y[..., x.shape[1] // 2] = 5
    y[:, 1:] += x[:, :-1]
    return y


def under_vmap(x):
    return torch.func.vmap(torch.func.grad(lambda row: (row.cumsum(0) ** 3).mean()))(x)


CASES = {
    "a size as a number": lambda x: x / x.shape[1] + x.shape[0] * 2 - x.numel(),
    "a float of a size": lambda x: x * x.shape[1] ** -0.5 + 1 / (x.shape[0] + 2),
    "a comparison as a value": lambda x: x.masked_fill(x > x.shape[1] / 9, -x.shape[0]),
    "ranges": lambda x: x * torch.arange(x.shape[1]) + torch.arange(3, 2 * x.shape[1] + 3, 2),
    "a falling range": lambda x: x * torch.arange(x.shape[1] - 1, -1, -1.0),
    "a size from a float": lambda x: x[:, : math.ceil(x.shape[1] * 0.5 + 0.25)],
    "factories": lambda x: x.new_full(x.shape, x.shape[0]) * torch.ones_like(x) + x.new_zeros(1),
    "eye": lambda x: x @ (torch.eye(x.shape[1], dtype=x.dtype) + 2).tril(),
    "a slice that may reach past the end": lambda x: x[:2, 3:7:2],
    "slices from the end": lambda x: torch.cat([x[:, -3:], x[:, :-2], x[:, x.shape[1] // 2 :]], 1),
    "a table cut to the length": lambda x: x * torch.linspace(0, 1, 20).double()[: x.shape[1]],
    "the last": lambda x: x[:, -1] + x[:, x.shape[1] - 1],
    "reshapes": lambda x: x.t().reshape(-1).unflatten(0, x.shape[::-1]).flatten(),
    "a split in halves": lambda x: math.prod(x.repeat(1, 2).split([x.shape[1]] * 2, 1)),
    "padding to a multiple": lambda x: functional.pad(x, (0, -x.shape[1] % 4)).unflatten(
        1, (-1, 4)
    ),
    "borders": lambda x: functional.pad(x, (2, 3), mode="replicate"),
    "a pool with an overhang": lambda x: functional.avg_pool1d(x[:, None], 2, ceil_mode=True),
    "writes": write_ranges,
    "vmap": under_vmap,
    "a decomposition": lambda x: torch.addcmul(x, x, x).diff(dim=1, prepend=x[:, :1]),
    "einsum": lambda x: torch.einsum("it,jt,jk->ik", x, x, x),
    "soft labels": lambda x: functional.cross_entropy(
        torch.stack([x, x * x, -x], 1),
        torch.stack([x.cos(), x, x.exp()], 1).softmax(1),
        reduction="none",
        label_smoothing=0.1,
    ),
    "weighted labels": lambda x: functional.binary_cross_entropy(
        x.sigmoid(), (x > 0).double(), x.detach().sum(0).abs(), reduction="sum"
    ),
    "take_along_dim": lambda x: x.take_along_dim(x.sum(0, True).argsort(1), 1),
    "chunks of a multiple": lambda x: math.prod(torch.cat([x, x.sin(), x + 1]).chunk(3)),
    "chunks of any size": lambda x: torch.cat(torch.cat([x, x[:, :1]], 1).chunk(2, 1)[::-1], 1),
    "a split by a size": lambda x: math.prod(torch.cat([x, x.exp()], 1).split(x.shape[1], 1)),
    "tensor_split": lambda x: torch.cat(x.tensor_split(3, 1)[::-1], 1),
    "a filled diagonal": lambda x: (x * 2).fill_diagonal_(-1),
    "linspace": lambda x: x * torch.linspace(-1, 3, x.shape[1], dtype=x.dtype),
    "the first few, sorted": lambda x: x[:, :4].sort(1, descending=True).values,
    "a decided branch": lambda x: x.exp() if x.shape[1] > 0 and x.shape[0] < 7 else x,
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_at_each_size(name, device):
    torch.manual_seed(0)
    fn = CASES[name]
    graph = plait.from_torch(fn, torch.ones(1, 4).double(), dims={"x": {0: N, -1: T}})
    assert graph.sizes.keys() == {"n", "t"}
    forward, backward = (half.compile(device) for half in graph.vjp(["x"]))
    for sizes in SIZES:
        x = torch.randn(sizes, dtype=torch.float64, requires_grad=True)
        if name in ("vmap", "borders") and not sizes[0]:  # which PyTorch refuses
            continue
        expected = fn(x)
        actual, *residuals = as_list(forward(x))
        assert_same([actual], [expected.detach()])
        if expected.requires_grad:
            cotangent = torch.randn_like(expected)
            gradients = torch.autograd.grad(expected, x, cotangent)
            assert_same([backward(*residuals, cotangent)], gradients)


@pytest.mark.parametrize("expression", list(expressions(FACTORIES)))
def test_factories(expression):
    fn, x = as_call(expression)
    program = plait.from_torch(fn, x, dims={"x": {0: N}}).compile("cpu")
    for count in (0, 1, 3):
        assert_same([program(x[:count])], [fn(x[:count])])


def resized(x, old, new):
    for axis in [axis for axis, size in enumerate(x.shape) if size == old]:
        x = x.index_select(axis, torch.arange(new) % old)
    return x


def test_the_op_samples_hold_or_are_refused():
    """Each axis of 3 elements gets a name, wherever PyTorch takes other sizes too."""
    held, refused = 0, []
    for expression in expressions(ACTIVATIONS + SHAPES + INDEXING + REDUCTIONS + PRODUCTS + LOSSES):
        fn, *args = as_call(expression)
        size = plait.Dim("k", min=3, max=7)
        dims = {
            f"args.{i}": {axis: size for axis, old in enumerate(x.shape) if old == 3}
            for i, x in enumerate(args)
        }
        calls = [[resized(x, 3, new) for x in args] for new in (3, 7)]
        try:
            expected = [tensors_in(fn(*(x.clone() for x in call))) for call in calls]
        except (RuntimeError, ValueError, IndexError):
            continue
        if not any(dims.values()) or "topk" in expression:  # The copies would tie.
            continue
        try:
            graph = plait.from_torch(lambda args, fn=fn: fn(*args), args, dims=dims)
        except (plait.Error, RuntimeError):
            refused.append(expression)
            continue
        program = graph.compile("reference")
        for call, results in zip(calls, expected, strict=True):
            assert_same(as_list(program(args=call))[: len(results)], results)
        held += 1
    assert held > 15 * len(refused), refused


@pytest.mark.parametrize("name", ["distilbert", "gpt2"])
def test_a_language_model_takes_any_batch_and_length(name, device):
    torch.manual_seed(0)
    task = TASKS[name]("small")
    model, axes = task.model.to(device), {0: N, 1: plait.Dim("t", min=2, max=32)}
    graph = plait.from_torch(
        lambda model, batch: task.run(model, *batch)[0],
        model,
        [x.to(device) for x in task.batch],
        dims={"batch": axes},
    )
    program = graph.grad().compile(device)
    for count, length in [(2, 16), (1, 2), (5, 31), (3, 7)]:
        mask = (torch.arange(length) < torch.randint(2, length + 1, (count, 1))).long()
        ids = torch.randint(1, 100, (count, length)) * mask
        batch = [x.to(device) for x in (ids, mask, ids.masked_fill(mask == 0, -100))]
        logits, gradients = eager(task, model, batch)
        found = errors((logits, program(model, batch)["grad.model"]), (logits, gradients))
        assert found.max() < 1e-4


def test_a_convolutional_network_takes_any_height_and_width():
    torch.manual_seed(0)
    model = TASKS["resnet"]("small").model
    axes = {0: N, 2: plait.Dim("h", min=16, max=80), 3: plait.Dim("w", min=16, max=80)}
    program = plait.from_torch(model, torch.ones(2, 3, 32, 32), dims={"x": axes}).compile("cpu")
    for shape in [(1, 3, 16, 79), (3, 3, 33, 40), (0, 3, 20, 20)]:
        x = torch.randn(shape)
        assert_same([program(x)], [model(x).detach()])


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
@pytest.mark.parametrize("axes", [{0: N}, {0: N, 1: T}], ids=["batch", "length"])
def test_a_recurrent_layer_takes_any_size(kind, axes, device):
    torch.manual_seed(0)
    layer = getattr(torch.nn, kind)(3, 4, 2, batch_first=True, bidirectional=True).double()

    def loss(layer, x):
        return sum(y.sin().sum() for y in tensors_in(layer(x)))

    graph = plait.from_torch(loss, layer, torch.ones(2, 5, 3).double(), dims={"x": axes})
    program = graph.grad("layer").compile(device)
    for count, length in [(1, 1), (6, 9), (3, 4)]:
        x = torch.randn(count, length if 1 in axes else 5, 3).double()
        expected = torch.autograd.grad(loss(layer, x), list(layer.parameters()))
        assert_same(list(program(layer, x)["grad.layer"].values()), expected)


def test_a_size_keeps_its_precision_beside_halves():
    x = torch.ones(3, dtype=torch.bfloat16)
    graph = plait.from_torch(lambda x: x * 3 * x.shape[0], x, dims={"x": {0: plait.Dim("n")}})
    x = torch.ones(515, dtype=torch.bfloat16)
    assert torch.equal(graph.compile("cpu")(x), x * 3 * 515)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: x if x.shape[0] > 1 else -x, "whether 1 < n is not known.*n is from 0 to 6"),
        (lambda x: x if x.numel() else -x, "is not known"),
        (lambda x: x if x.shape[0] == x.shape[1] else -x, "whether n == t is not known"),
        (lambda x: x / len(x), "needs the size n as a Python number"),
        (lambda x: x / math.sqrt(x.shape[1]), "needs the size t"),
        (lambda x: sum(x[i] for i in range(x.shape[0])), "needs the size n as a Python number"),
        (lambda x: x.unbind(1), "aten.unbind.*needs the size t"),
        (lambda x: x[:, x.shape[0] - 2 :], "is not known"),
        (lambda x: x + x.t(), "add.*"),
    ],
)
def test_what_the_bounds_leave_open_is_an_error_at_its_line(fn, message):
    with pytest.raises(plait.Error, match=message) as raised:
        plait.from_torch(fn, torch.ones(3, 3), dims={"x": {0: N, 1: T}})
    assert f"test_dims.py:{fn.__code__.co_firstlineno}" in str(raised.value)


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ({"z": {0: N}}, "dims has 'z', which is no tensor among the arguments. They have x, y"),
        ({"x": {2: N}}, "'x' has no axis 2"),
        ({"x": [N]}, "must look like"),
        ({"x": {0: "n"}}, "must look like"),
        ({"y": {0: N}}, "do not fit dims.*'n'"),
        ({"x": {0: N, 1: N}}, "do not fit dims: the size 'n' is 2"),
        ({"x": {0: N, 1: plait.Dim("n")}}, "'n'"),
    ],
)
def test_bad_dims_are_named(dims, message):
    with pytest.raises(plait.Error, match=message):
        plait.from_torch(lambda x, y: x.sum() + y.sum(), torch.ones(2, 3), torch.ones(9), dims=dims)


def test_an_input_may_have_an_expression_and_be_written():
    def fn(x, y):
        y[::1].add_(x.repeat(2))

    dims = {"x": {0: N}, "y": {0: 2 * N}}
    program = plait.from_torch(fn, torch.ones(2), torch.ones(4), dims=dims).compile("cpu")
    assert program(torch.arange(3.0), torch.ones(6)).tolist() == [1, 2, 3, 1, 2, 3]
    with pytest.raises(plait.Error, match="the size 'n' is 3"):
        program(torch.arange(3.0), torch.ones(4))


def test_a_function_may_have_its_own_dims():
    graph = plait.from_torch(lambda x, dims: x.sum(dims), torch.ones(2, 3), dims=(1,))
    assert graph.compile("cpu")(torch.ones(2, 3)).tolist() == [3, 3]
