"""What from_torch keeps of a program, and what it refuses."""

import gc
import inspect
import re
import weakref

import pytest
import torch
from comparison import check
from torch import nn
from torch.nn import functional

import plait


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 4)
        self.norm = nn.LayerNorm(4)
        self.head = nn.Linear(4, 5, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("scale", torch.tensor([2.0]))

    def forward(self, ids):
        return self.head(self.norm(self.embed(ids))) * self.scale


def loss(model, ids):
    return functional.cross_entropy(model(ids), ids)


IDS = torch.tensor([1, 4, 1])


def ops_of(graph):
    return re.findall(r"= (\w+)\(", graph.text())


def test_a_module_names_its_inputs_and_is_read_at_each_call():
    model = Tied()
    graph = plait.from_torch(model, IDS)
    names = [
        "params.embed.weight",
        "params.norm.weight",
        "params.norm.bias",
        "buffers.scale",
        "ids",
    ]
    assert list(graph.inputs) == names
    program = graph.compile("cpu")
    nn.init.normal_(model.embed.weight)
    torch.testing.assert_close(program(IDS), model(IDS))


def test_a_tied_weight_gets_one_gradient_and_a_frozen_one_none():
    model = Tied()
    model.norm.bias.requires_grad_(False)
    gradients = plait.from_torch(loss, model, IDS).grad().compile("cpu")(model, IDS)["grad.model"]
    loss(model, IDS).backward()
    expected = {name: x.grad for name, x in model.named_parameters() if x.requires_grad}
    torch.testing.assert_close(gradients, expected)


def test_trees_and_keywords_name_inputs_and_outputs():
    def f(pair, *, extra, factor):
        return {"sum": pair[0] + pair[1] * factor, "rest": [extra["a"], None]}

    x = torch.ones(2)
    graph = plait.from_torch(f, (x, x), extra={"a": x}, factor=3)
    assert list(graph.inputs) == ["pair.0", "pair.1", "extra.a"]
    assert graph.compile("cpu")((x, -x), extra={"a": x})["out.sum"].tolist() == [-2, -2]
    assert list(graph.outputs) == ["out.sum", "out.rest.0"]


def test_nodes_have_their_line_and_module():
    line = inspect.getsourcelines(Tied.forward)[1] + 1
    text = plait.from_torch(Tied(), IDS).text()
    assert re.search(rf'layer_norm\(.*test_from_torch.py"?:{line} scope="norm"', text)


def test_layers_stay_whole():
    def f(images, w, b, labels):
        x = functional.group_norm(functional.conv2d(images, w, b), 2)
        x = functional.scaled_dot_product_attention(x, x, x).flatten(1)
        return functional.cross_entropy(functional.linear(x, x, b[:2]), labels)

    args = torch.ones(2, 3, 4, 4), torch.ones(4, 3, 2, 2), torch.ones(4), torch.tensor([0, 1])
    found = ops_of(plait.from_torch(f, *args))
    assert {"convolution", "group_norm", "attention", "linear", "cross_entropy"} <= set(found)
    assert not {"exp", "dot_general", "softmax"} & set(found)


def test_a_saved_graph_runs_without_the_module(tmp_path):
    model = Tied()
    plait.from_torch(model, IDS).save(tmp_path / "model.pb")
    program = plait.load(tmp_path / "model.pb").compile("cpu")
    state = model.state_dict()
    torch.testing.assert_close(program(params=state, buffers=state, ids=IDS), model(IDS))


def test_one_error_lists_every_unsupported_op():
    def f(x):
        y = x.long().gcd(x.long()) + torch.special.airy_ai(x)
        return torch.special.airy_ai(y) + x.polygamma(17) + x.nonzero().sum()

    with pytest.raises(plait.Error) as raised:
        plait.from_torch(f, torch.ones(4))
    message, line = str(raised.value), inspect.getsourcelines(f)[1]
    assert re.search(rf"aten.special_airy_ai.default at \S+:{line + 1} and 1 more call", message)
    for part in ("aten.gcd", "order must be from 0 to 16", "shape depends on data"):
        assert part in message


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "branches on a tensor's value"),
        (lambda x: x * x.sum().item(), "into a Python value"),
        (lambda x: x[x > 0], "depends on data"),
        (lambda x: x.to(torch.uint16), "no element type uint16"),
        (lambda x: x.long() ** x.long(), "a power of integers"),
        (lambda x: x.view(torch.int32), "aten.view.dtype"),
        (lambda x: torch.tensor([x[0], x[1]]), "Use torch.stack"),
        (lambda x: x.numpy(), "has no data"),
        (lambda x: torch.autograd.grad(x.sum(), x), "does not require grad"),
        (lambda x: torch.func.functionalize(torch.sin)(x), "cannot be captured"),
        (lambda x: functional.ctc_loss(x.expand(3, 2, 4), x.long(), *[x[:2].long()] * 2), "pad"),
        (
            lambda x: functional.embedding_bag(
                IDS.view(1, -1), x.repeat(5, 1), scale_grad_by_freq=True
            ),
            "by_freq",
        ),
        (lambda x: None, "returns no tensor"),
        (lambda x, y: x, "do not fit"),
    ],
)
def test_refusals(fn, message):
    with pytest.raises(plait.Error, match=message):
        plait.from_torch(fn, torch.ones(4))
    check(torch.sin, torch.ones(2))  # nothing is left of the failed capture


@pytest.mark.parametrize("rows", [[0, 3], [-4, 0]])
@pytest.mark.parametrize("swapped", [False, True])
def test_an_index_out_of_range_is_an_error_of_the_run(rows, swapped):
    x, good, bad = torch.ones(3, 3), torch.tensor([1, 0]), torch.tensor(rows)
    program = plait.from_torch(lambda x, i, j: x[i, j], x, good, good).compile("cpu")
    with pytest.raises(plait.Error, match=r"test_from_torch\.py"):
        program(x, *((good, bad) if swapped else (bad, good)))


def test_a_branch_on_a_constant_is_followed():
    check(lambda x: x * torch.arange(4).sum().item() if torch.ones(3).all() else x, torch.ones(2))


def test_weights_may_be_misaligned_as_in_a_mapped_file():
    layer = nn.Linear(2, 2)
    layer.bias = nn.Parameter(torch.frombuffer(bytearray(9), dtype=torch.float32, offset=1))
    layer.bias.data.copy_(torch.tensor([3, 4]))
    x = torch.zeros(2)
    assert plait.from_torch(layer, x).compile("cpu")(x).tolist() == [3, 4]


def test_a_numpy_array_is_a_constant():
    array = torch.arange(2.0).numpy()
    check(lambda x: x * torch.from_numpy(array), torch.ones(2))


def test_no_grad_around_the_import_does_not_stop_gradients():
    with torch.inference_mode():
        graph = plait.from_torch(lambda x: x.square().sum(), torch.ones(2))
    assert graph.grad().compile("cpu")(torch.ones(2)).tolist() == [2, 2]


def test_a_module_on_the_meta_device_needs_no_weights():
    with torch.device("meta"):
        graph = plait.from_torch(Tied(), IDS.to("meta"))
    model = Tied()
    result = graph.compile("cpu")(IDS, params=model, buffers=model)
    torch.testing.assert_close(result, model(IDS))


def test_an_autocast_region_has_pytorchs_types():
    def f(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            y = functional.linear(x, w, w[0])
            with torch.autocast("cpu", enabled=False):
                z = x @ w
            return y, z, functional.mse_loss(y, z), torch.tensordot(x, w, 1), y.softmax(0) * 2

    check(f, torch.rand(3, 4), torch.rand(4, 4))


def test_a_later_autocast_respects_casts_and_disabled_regions():
    def f(x):
        with torch.autocast("cpu", enabled=False):
            kept = x @ x
        y = x @ x
        return y, y.float(), y.to("cpu") * torch.tensor(2.0), kept

    outputs = plait.from_torch(f, torch.ones(2, 2)).autocast("bf16").outputs
    assert [type.dtype for type in outputs.values()] == ["bf16", "f32", "bf16", "f32"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
        lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(3, 2, 2)),
    ],
)
def test_standard_modules(make):
    model = make().double().eval()
    names = [name for name, _ in model.named_parameters()]

    def f(x, *params):
        return torch.func.functional_call(model, dict(zip(names, params, strict=True)), x)

    check(f, torch.randn(2, 3, 4).double(), *(x.detach() for x in model.parameters()))
    x = torch.randn(2, 3, 4).double()
    outputs, expected = plait.from_torch(model, x).compile("cpu")(x), model(x)
    torch.testing.assert_close(outputs[0], expected[0])


def test_an_import_does_not_keep_its_callers_variables():
    def caller():
        x = torch.ones(2)
        plait.from_torch(torch.sin, torch.ones(2))
        return weakref.ref(x)

    caller()  # The first import loads modules, whose errors may hold frames.
    gc.disable()
    try:
        assert caller()() is None
    finally:
        gc.enable()
