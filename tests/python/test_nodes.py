"""Reading graphs from Python: nodes, values and diffs."""

import gc
import json
import pickle

import ml_dtypes
import numpy as np
import pytest
import torch
from small_graphs import doubling, graph_of, linear_loss

import plait
from plait._arrays import to_array
from plait._core import ops


def only(graph, op):
    [node] = [node for node in graph.nodes if node.op == op]
    return node


def test_nodes_come_in_order_and_link_both_ways():
    graph = linear_loss().autocast("bf16").value_and_grad().vmap(5, "x")
    assert f"{len(graph.nodes)} nodes" in repr(graph)
    defined = set(graph.input_values.values())
    assert len(defined) == len(graph.inputs)
    for index, node in enumerate(graph.nodes):
        assert node.index == index
        for operand in node.operands:
            assert operand in defined and node in operand.users
        for result in node.results:
            assert result not in defined and result.producer == node
            defined.add(result)
    assert {value for value in defined if value.is_output} == set(graph.output_values.values())
    assert {name: value.type for name, value in graph.output_values.items()} == graph.outputs
    assert {name: value.type for name, value in graph.input_values.items()} == graph.inputs


def test_a_user_counts_once():
    graph = doubling([3])
    x = graph.input_values["x"]
    assert x.producer is None and x.users == graph.nodes and graph.nodes[0].operands == (x, x)
    assert repr(graph.nodes[0]) == "<plait.Node 0: add(f32[3], f32[3]) -> f32[3]>"


def test_users_of_a_node_span_its_results():
    def fn(x):
        values, indices = torch.sort(x)
        return indices + 1, values.tanh()

    graph = plait.from_torch(fn, torch.ones(7))
    sort = only(graph, "tanh").operands[0].producer
    readers = [node for node in graph.nodes if set(node.operands) & set(sort.results)]
    assert readers and sort.users == tuple(readers)


def test_nodes_of_different_graphs_differ():
    first, second = doubling([3]), doubling([3])
    assert first.nodes[0] != second.nodes[0]
    assert first.input_values["x"] != second.input_values["x"]
    assert first.nodes[0] == first.bind(x=np.ones(3, np.float32)).nodes[0]


def test_a_node_keeps_its_graph_alive():
    node = doubling([3], "f16").nodes[0]
    gc.collect()
    assert node.operands[0].type == ("f16", (3,))


def test_numbers_and_lists():
    graph = plait.from_torch(lambda x: (x * 2.5).permute(2, 0, 1), torch.ones(2, 3, 4))
    assert [value.number for value in only(graph, "multiply").operands] == [None, 2.5]
    assert only(graph, "transpose").attributes == {"permutation": (2, 0, 1)}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool])
def test_a_constant_is_a_copy(dtype):
    table = torch.tensor([[0, 1, 3], [5, 0, 7]]).to(dtype)
    graph = graph_of(lambda: {"y": ops.constant(to_array(table))}, {})
    node = only(graph, "constant")
    value = node.attributes["value"]
    assert (value.dtype == ml_dtypes.bfloat16) == (dtype == torch.bfloat16)
    value[...] = 0
    np.testing.assert_array_equal(node.attributes["value"].astype(np.float64), table.double())


def test_a_body_is_a_graph():
    graph = linear_loss().vmap(6, "x", chunk_size=2)
    body = only(graph, "scan").attributes["body"]
    assert isinstance(body, plait.Graph)
    assert only(body, "sum").results[0].type == ("f32", (2,))


def test_nodes_know_where_they_came_from():
    class Gate(torch.nn.Module):
        def forward(self, x):
            return x.tanh()

    model = torch.nn.Sequential(torch.nn.Linear(3, 3), Gate())
    graph = plait.from_torch(model, torch.ones(3))
    node = only(graph, "tanh")
    assert node.file.endswith("test_nodes.py")
    assert node.line == Gate.forward.__code__.co_firstlineno + 1
    assert node.scope.endswith("1") and not node.made_by and not node.pinned
    cast = next(node for node in graph.autocast("bf16").nodes if node.op == "cast")
    assert cast.pinned and cast.attributes == {"dtype": "bf16", "reason": "autocast"}
    assert linear_loss().grad().nodes[-1].made_by == "grad"


def test_a_path_that_is_not_utf8_reads_as_the_text_form_shows_it(tmp_path):
    lines = ["input %x: f32[2]", r'%1: f32[2] = tanh(%x) @"caf\xe9.cc":2', "output y = %1"]
    (tmp_path / "graph.txt").write_text("\n".join(["plait 2", "graph {", *lines, "}"]))
    graph = plait.load(tmp_path / "graph.txt")
    assert graph.nodes[0].file == r"caf\xe9.cc"
    assert r"caf\xe9.cc:2" in str(plait.diff(doubling([2]), graph))


def test_a_graph_still_pickles_after_its_nodes_were_read():
    graph = linear_loss()
    ops_before = [node.op for node in graph.nodes]
    assert [node.op for node in pickle.loads(pickle.dumps(graph)).nodes] == ops_before


def test_equal_graphs_have_no_difference():
    difference = plait.diff(linear_loss().grad(), linear_loss().grad())
    assert not difference and str(difference) == ""


def test_a_difference_shows_its_lines():
    inputs = {"x": ("f32", [3])}
    before = graph_of(lambda x: {"y": ops.tanh(x)}, inputs)
    after = graph_of(lambda x: {"y": ops.tanh(ops.exp(x))}, inputs)
    difference = plait.diff(before, after)
    assert difference and "exp(" in str(difference)
    assert str(difference).endswith("1 added, 1 changed\n")
    assert "\x1b[" in difference.text(color=True) and "\x1b[" not in difference.text()
    assert json.loads(difference.json()) != json.loads(plait.diff(before, before).json())


def test_diff_refuses_what_is_no_graph():
    with pytest.raises(plait.Error, match="two graphs, but got a str"):
        plait.diff(doubling([3]), "graph.pb")  # type: ignore[arg-type]
