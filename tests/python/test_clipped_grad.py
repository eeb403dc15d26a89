import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose
from small_graphs import graph_of, linear_data, linear_gradients, linear_loss

import plait
from plait._core import ops


def clipped_sums(params, xs, max_norm):
    gradients = linear_gradients(params, xs)
    norms = np.sqrt(sum((g.reshape(len(xs), -1) ** 2).sum(1) for g in gradients.values()))
    scales = np.minimum(max_norm / norms, 1)
    return {name: np.tensordot(scales, g, 1) for name, g in gradients.items()}, norms


@pytest.mark.parametrize("numerics", ["exact", "relaxed"])
@pytest.mark.parametrize("max_norm", [1, 250.0, float("inf")])
def test_each_example_is_clipped_over_all_parameters(device, numerics, max_norm):
    params, xs = linear_data(8, 24, 24)
    graph = linear_loss("f32", 24, 24).clipped_grad(8, max_norm)
    outputs = graph.compile(device, numerics=numerics)(params, xs)
    sums, norms = clipped_sums(params, xs, max_norm)
    assert norms.min() < 250 < norms.max()
    assert outputs.names == ("grad.params.weight", "grad.params.bias", "loss", "grad_norm")
    assert_allclose(outputs["grad_norm"], norms, rtol=1e-5)
    losses = ((xs @ params["weight"].T + params["bias"]) ** 2).sum(1)
    assert_allclose(outputs["loss"], losses, rtol=1e-5)
    for name, expected in sums.items():
        assert_allclose(outputs["grad.params"][name], expected, atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize("numerics", ["exact", "relaxed"])
@pytest.mark.parametrize("autocast", [False, True])
def test_the_per_example_gradients_are_never_made(tmp_path, built, autocast, numerics):
    graph = linear_loss("f32", 64, 64)
    (graph.autocast("bf16") if autocast else graph).clipped_grad(8, 1).save(tmp_path / "g.pb")
    command = [built("tools/plait"), "plan", tmp_path / "g.pb", "--numerics", numerics]
    plan = subprocess.check_output(command, text=True)
    assert "per-sample norm" in plan
    assert "per-sample sum" in plan
    assert "[8,64,64]" not in plan


def test_the_squares_of_half_precision_gradients_do_not_overflow():
    params, xs = linear_data(4, 24, 24)
    params, xs = {name: p.astype(np.float16) for name, p in params.items()}, xs.astype(np.float16)
    outputs = linear_loss("f16", 24, 24).clipped_grad(4, 1).compile("cpu")(params, xs)
    sums, norms = clipped_sums(params, xs, 1)
    assert norms.max() ** 2 > np.finfo(np.float16).max
    assert outputs["grad.params.bias"].dtype == np.float32
    assert_allclose(outputs["grad.params.bias"], sums["bias"], atol=1e-3)


def test_a_scalar_parameter_and_gradients_of_zero_or_nan():
    inputs = {"w": ("f64", []), "x": ("f64", [])}
    graph = graph_of(lambda w, x: {"grad_norm": ops.multiply(w, x)}, inputs).clipped_grad(3, 2)
    assert list(graph.outputs) == ["grad.w", "grad_norm", "grad_norm_2"]
    step = graph.compile("cpu")
    assert step(1.0, np.array([0, -0.5, 8]))["grad.w"] == 1.5
    total, _, norms = step(1.0, np.array([0, np.nan, 8]))
    assert total == 2
    assert_allclose(norms, [0, np.nan, 8])


def test_groups_weights_and_chunks(device):
    params, xs = linear_data(7, 24, 24)
    mask = np.array([1, 1, 0, 1, 0.001, 0, 1], np.float32)
    graph = linear_loss("f32", 24, 24).clipped_grad(
        7, 2, groups={"params.bias": 0.5}, weights="mask", chunk_size=3
    )
    outputs = graph.compile(device)(params, xs, mask)
    for (name, each), bound in zip(linear_gradients(params, xs).items(), (2, 0.5), strict=True):
        norms = np.linalg.norm(each.reshape(7, -1), axis=1)
        expected = np.tensordot(np.minimum(mask, bound / norms), each, 1)
        assert_allclose(outputs["grad.params"][name], expected, atol=1e-5 * abs(expected).max())
    assert_allclose(outputs["grad_norm"], clipped_sums(params, xs, 1)[1], rtol=1e-5)


def test_bound_inputs_are_shared():
    params, xs = linear_data(4)
    graph = linear_loss().bind(params=params).clipped_grad(4, 0.5, wrt=iter(["params.bias"]))
    each = linear_gradients(params, xs)["bias"]
    expected = (each * np.minimum(0.5 / np.linalg.norm(each, axis=1, keepdims=True), 1)).sum(0)
    assert_allclose(graph.compile("cpu")(xs)["grad.params.bias"], expected, rtol=1e-5)


@pytest.mark.parametrize("max_norm", [0, -1, float("nan")])
def test_the_bound_must_be_positive(max_norm):
    with pytest.raises(plait.Error, match="max_norm must be positive"):
        linear_loss().clipped_grad(4, max_norm)


def test_the_parameters_cannot_be_mapped():
    with pytest.raises(plait.Error, match=r"`axes` maps params\.bias"):
        linear_loss().clipped_grad(4, 1, axes=["x", "params.bias"])
