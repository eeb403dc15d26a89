import copy
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file
from small_graphs import graph_of, linear_data, linear_gradients, linear_loss

import plait
from plait._core import ops

VERSION_1 = Path(__file__).parents[1] / "formats/version1"


def test_a_graph_names_and_types_its_inputs_and_outputs():
    graph = linear_loss()
    assert list(graph.inputs) == ["params.weight", "params.bias", "x"]
    assert graph.inputs["params.weight"] == plait.TensorType("f32", (2, 3))
    assert repr(graph.grad().vmap(5, "x").outputs) == (
        "{'grad.params.weight': f32[5,2,3], 'grad.params.bias': f32[5,2]}"
    )
    assert list(graph.value_and_grad(["x"]).outputs) == ["loss", "grad.x"]
    assert "input %x: f32[3]" in str(graph)
    assert "3 inputs" in repr(graph)


@pytest.mark.parametrize("chunk_size", [None, 2])
def test_per_sample_gradients(device, chunk_size):
    params, xs = linear_data(5)
    program = linear_loss().grad().vmap(5, "x", chunk_size=chunk_size).compile(device)
    gradients = program(params, xs)["grad.params"]
    for name, expected in linear_gradients(params, xs).items():
        assert_allclose(gradients[name], expected, rtol=1e-5)


def test_vmap_takes_other_axes():
    params, xs = linear_data(5)
    graph = linear_loss().grad("params.bias").vmap(5, {"x": 1}, out_axes={"grad": -1})
    result = graph.compile("reference")(params, xs.T)["grad.params.bias"]
    assert_allclose(result, linear_gradients(params, xs)["bias"].T, rtol=1e-5)


def test_vmap_by_default_maps_what_is_not_bound():
    params, _ = linear_data(5)
    inputs = linear_loss().bind(params=params).vmap(5).inputs
    assert [shape for _, shape in inputs.values()] == [(2, 3), (2,), (5, 3)]


def test_the_order_of_autocast_and_grad_matters_as_in_a_pipeline():
    graph = linear_loss()
    inside, outside = graph.autocast("f16").grad(), graph.grad().autocast("f16")
    assert inside.text(provenance=False) != outside.text(provenance=False)
    assert inside.text() == graph.rewrite("autocast(dtype=f16) | grad").text()
    assert outside.text() == graph.rewrite("grad | autocast(dtype=f16)").text()


@pytest.mark.parametrize("dtype", ["float16", torch.float16, np.float16, np.dtype("float16")])
def test_autocast_takes_any_name_of_a_type(dtype):
    assert str(linear_loss().autocast(dtype)) == str(linear_loss().autocast("f16"))


def test_the_halves_of_vjp_give_the_gradient():
    params, xs = linear_data(1)
    forward, backward = linear_loss().value_and_grad("x").vjp("params.bias")
    first = forward.compile("cpu")(params, xs[0])
    cotangents = {"loss": 1.0, "grad.x": np.zeros(3, np.float32)}
    result = backward.compile("cpu")(residual=first["residual"], cotangent=cotangents)
    assert_allclose(result, linear_gradients(params, xs)["bias"][0], rtol=1e-5)


@pytest.mark.parametrize("name", ["graph.pb", "graph.txt", "graph.json", "graph.pbtxt", "ü.pb"])
def test_a_saved_graph_loads_again(tmp_path, name):
    graph = linear_loss().autocast("bf16").grad()
    graph.save(tmp_path / name)
    assert str(plait.load(str(tmp_path / name))) == str(graph)


def test_a_graph_can_be_pickled_and_copied_with_what_is_bound():
    params, xs = linear_data(1)
    graph = linear_loss().bind(params=params)
    for twin in [pickle.loads(pickle.dumps(graph)), copy.deepcopy(graph)]:
        assert_array_equal(twin.compile("cpu")(xs[0]), graph.compile("cpu")(xs[0]))


@pytest.mark.parametrize("form", ["pickle", "copy", "g.pb", "g.txt", "g.json", "g.pbtxt"])
def test_a_stored_graph_keeps_its_roles(tmp_path, form):
    graph = linear_loss().with_roles({"params": "trainable", "params.bias": "frozen"})
    if form == "pickle":
        twin = pickle.loads(pickle.dumps(graph))
    elif form == "copy":
        twin = copy.deepcopy(graph)
    else:
        graph.save(tmp_path / form)
        twin = plait.load(tmp_path / form)
    assert twin.roles == {"params.weight": "trainable", "params.bias": "frozen", "x": "data"}
    params, xs = linear_data(5)
    for each in twin.grad().vmap(5), twin.rewrite("grad | vmap(size=5)"):
        assert list(each.outputs) == ["grad.params.weight"]
        (gradients,) = each.compile("cpu")(params, xs)
        assert_allclose(gradients, linear_gradients(params, xs)["weight"], rtol=1e-5)


def test_a_pickle_of_format_version_1_opens_whole():
    graph = plait.load(VERSION_1 / "every_op.pb")
    values = load_file(VERSION_1 / "every_op_values.safetensors")
    bound = {name: values[name] for name in graph.inputs}
    frozen = next(iter(graph.inputs))
    arguments = (VERSION_1 / "every_op.pb").read_bytes(), bound, frozenset([frozen])
    old = pickle.loads(b"cplait._graph\n_from_bytes\n" + pickle.dumps(arguments, 2)[2:-1] + b"R.")
    assert old.roles == graph.roles | {frozen: "frozen"}
    outputs = old.compile("reference")()
    for name in graph.outputs:
        assert_allclose(outputs[name], values[name], rtol=1e-5, atol=1e-6)


def test_the_command_reads_what_python_saves(tmp_path, built):
    graph = linear_loss().grad()
    graph.save(tmp_path / "graph.pb")
    command = [built("tools/plait"), "dump", tmp_path / "graph.pb", "--format", "stablehlo"]
    assert subprocess.check_output(command, text=True) == graph.stablehlo()


def test_stablehlo_takes_the_named_sizes():
    graph = plait.capture(lambda x: -x, plait.TensorType("f32", (plait.Dim("n"), plait.Dim("t"))))
    assert "tensor<2x3xf32>" in graph.stablehlo(n=2, t=3)
    with pytest.raises(plait.Error, match="no value: t"):
        graph.stablehlo(n=2)


def test_a_key_is_that_of_the_library():
    graph = graph_of(lambda key: {"bits": ops.random_bits(key, [4])}, {"key": ("u32", [2])})
    draw = graph.compile("cpu")
    assert plait.make_key(2**32 * 7 + 5).tolist() == [5, 7]
    assert_array_equal(draw(plait.make_key(1)), draw(plait.make_key(1)))
    assert not np.array_equal(draw(plait.make_key(1)), draw(plait.make_key(2)))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda graph: graph.grad("weights"), "weights"),
        (lambda graph: graph.grad([]), "names no input"),
        (lambda graph: graph.vmap(2, "x").grad(), "scalar"),
        (lambda graph: graph.vmap(-1, "x"), "size"),
        (lambda graph: graph.vmap(2, "y"), "'y'"),
        (lambda graph: graph.vmap(2, {"x": 5}), "axis"),
        (lambda graph: graph.autocast(torch.complex64), "no element type complex64"),
        (lambda graph: graph.autocast("i32"), "i32"),
        (lambda graph: graph.rewrite("grad | vmapp"), "vmapp"),
        (lambda graph: graph.bind(y=1), "no input 'y'. Its arguments are: params, x"),
        (lambda graph: graph.compile("tpu"), "the device must be"),
        (lambda graph: graph.compile("cuda:999"), "(?i)cuda"),
        (lambda graph: graph.compile("cpu", numerics="fast"), "numerics must be"),
        (lambda graph: graph.compile("cpu", disable="nothing"), "nothing"),
        (lambda graph: graph.save("/no/such/folder/graph.pb"), "/no/such/folder"),
        (lambda graph: plait.load("/no/such/graph.pb"), "/no/such/graph.pb"),
        (lambda graph: plait.load("/no/such/\udcff.pb"), "/no/such/"),
        (lambda graph: plait.load(__file__), "test_graph_methods.py"),
        (lambda graph: plait.make_key(-1), "seed"),
    ],
)
def test_misuse_is_an_error_that_names_the_cause(misuse, message):
    with pytest.raises(plait.Error, match=message):
        misuse(linear_loss())


def test_an_exception_in_a_captured_function_keeps_its_type():
    with pytest.raises(ZeroDivisionError):
        graph_of(lambda x: {"y": ops.add(x, 1 / 0)}, {"x": ("f32", [])})
    with pytest.raises(plait.Error, match="no function is being captured"):
        ops.zeros([1])


def test_a_tree_in_wrt_leaves_frozen_inputs_out():
    graph = linear_loss().with_roles({"params.bias": "frozen"})
    graph = copy.copy(graph.autocast("bf16").bind())
    assert list(graph.grad().outputs) == ["grad.params.weight"]
    assert list(graph.grad(["x", "params.bias"]).outputs) == ["grad.x", "grad.params.bias"]
    assert graph.clipped_grad(4, 1).inputs["params.bias"].shape == (2,)
    with pytest.raises(plait.Error, match="'params' holds only frozen"):
        graph.with_roles({"params": "frozen"}).grad()
