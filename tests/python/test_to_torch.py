import pickle

import numpy as np
import pytest
import torch

import plait
from plait import TensorType, ops
from plait._arrays import tensor_as_ndarray


def as_tensor(array):
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


@pytest.mark.parametrize(
    "group",
    [
        "f32",
        "bf16",
        "derivative",
        "per_sample",
        "split_convolution",
        "special_values",
        "casts",
        "structure",
    ],
)
def test_every_op_gives_the_references_results(check_cases, group):
    def run(path, inputs):
        outputs = plait.load(path).to_torch()(*map(as_tensor, inputs))
        return [list(map(tensor_as_ndarray, outputs if isinstance(outputs, tuple) else [outputs]))]

    check_cases(group, run)


def test_per_sample_gradients_of_a_model_under_dropout(device):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(12, 3, 20, dropout=0.25).to(device)
    xs = torch.randn(3, 7, 12, device=device)
    graph = (
        plait.from_torch(lambda layer, x: layer(x)[:, 0].square().sum(), layer, xs[0])
        .grad()
        .vmap(3, "x")
    )
    key = torch.from_numpy(plait.make_key(5)).to(device)
    (key_name,) = (name for name, role in graph.roles.items() if role == "key")
    values = {f"layer.{name}": value.detach() for name, value in layer.named_parameters()} | {
        "x": xs,
        key_name: key,
    }
    module = graph.to_torch().to(device)
    assert isinstance(module, torch.fx.GraphModule)
    module.graph.lint()
    expected = graph.compile(device)(**values)
    torch.testing.assert_close(
        module(*map(values.get, graph.inputs)), tuple(expected), rtol=1e-3, atol=1e-4
    )


def test_autograd_follows_a_custom_rule_and_a_stop_gradient():
    doubled = plait.custom_vjp(ops.round, lambda x, y, g: g * 2)
    module = plait.capture(
        lambda x: ops.sum(doubled(x) + ops.stop_gradient(x)), TensorType("f32", (2,))
    ).to_torch()
    x = torch.tensor([0.3, 1.6], requires_grad=True)
    module(x).backward()
    assert x.grad.tolist() == [2, 2]


def test_autograd_transposes_a_forward_rule(tmp_path):
    (tmp_path / "g.txt").write_text("""graph { input %x: f32[2]
      %y = custom_jvp(%x) {arguments=1,
        body=graph { input %a: f32[2] %b = floor(%a) output o = %b },
        rule=graph { input %a: f32[2] input %b: f32[2] input %t: f32[2]
                     %u = multiply(%t, %a) output o = %u }}
      output y = %y }""")
    x = torch.tensor([0.5, 3.0], requires_grad=True)
    plait.load(tmp_path / "g.txt").to_torch()(x).sum().backward()
    assert x.grad.tolist() == [0.5, 3]


def test_any_name_of_an_input_stays_out_of_the_source():
    names = ["torch", "self", "lambda", "a.b", "a_b", "1", "x): import os; (", "é", "add"]
    graph = plait.capture(
        lambda **given: ops.exp(ops.stack(list(given.values()))),
        **dict.fromkeys(names, TensorType("f32", ())),
    )
    graph = plait.Graph(
        plait._core.capture(
            lambda xs: [("y", plait.replay(graph, *xs))], [(n, "f32", []) for n in names]
        )
    )
    module = pickle.loads(pickle.dumps(graph.to_torch()))
    x = torch.arange(len(names), dtype=torch.float32)
    torch.testing.assert_close(module(*x), x.exp())


def test_nodes_keep_their_lines_and_a_bad_index_is_an_error():
    graph = plait.capture(
        lambda table, i: ops.take(table, 0, i), TensorType("f32", (3,)), TensorType("i64", (1,))
    )
    module = graph.to_torch()
    assert any(__file__ in (node.stack_trace or "") for node in module.graph.nodes)
    for index in (3, -1):
        with pytest.raises((RuntimeError, IndexError)):
            module(torch.ones(3), torch.tensor([index]))


def test_a_collective_is_refused_by_name():
    graph = plait.capture(lambda x: ops.sum(x), TensorType("f32", (4,)))
    with pytest.raises(plait.Error, match="no counterpart of all_reduce"):
        graph.rewrite("data_parallel(ranks=2, axes={x: 0})").to_torch()
