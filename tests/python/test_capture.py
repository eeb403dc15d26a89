import collections
import inspect
import operator

import numpy as np
import pytest

import plait
from plait import TensorType, ops

X = np.array([1.5, -2.0, 3.25], np.float32)


def test_trees_and_other_arguments():
    Pair = collections.namedtuple("Pair", "scale shift")

    def model(params, x, *, power):
        return {"y": x**power * params["layer"].scale + params["layer"].shift, "more": [-x]}

    params = {"layer": Pair(np.float32(2), np.ones(3, np.float32))}
    graph = plait.capture(model, params, TensorType("f32", (3,)), power=2)
    assert list(graph.inputs) == ["params.layer.scale", "params.layer.shift", "x"]
    outputs = graph.compile("cpu")(params, X)
    assert outputs.names == ("out.y", "out.more.0")
    np.testing.assert_allclose(outputs["out.y"], 2 * X**2 + 1)


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "eq", "ne", "lt", "le", "gt", "ge"]
)
def test_operators_agree_with_numpy_on_both_sides(name):
    op = getattr(operator, name)
    results = plait.capture(lambda x: (op(x, 1.5), op(1.5, x), op(x, x * x)), X).compile("cpu")(X)
    for result, expected in zip(results, (op(X, 1.5), op(1.5, X), op(X, X * X)), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_nodes_have_the_users_line_and_scope():
    def model(x):
        with plait.name_scope("a"), plait.name_scope("b"), plait.autocast_scope("bf16"):
            return x @ ops.constant(X)

    node = plait.capture(model, X).nodes[-1]
    assert (node.file, node.line, node.scope) == (
        __file__,
        inspect.getsourcelines(model)[1] + 2,
        "a/b",
    )
    assert node.results[0].type == ("bf16", ())


def test_a_gradient_is_replayed_and_a_custom_rule_is_followed():
    product = plait.custom_vjp(lambda a, b: a * b, lambda a, b, y, g: (g * 10, None))
    gradient = plait.capture(lambda a, b: ops.sum(product(a, b)), X, X).grad(["a", "b"])
    graph = plait.capture(lambda x: ops.stack(plait.replay(gradient, x, x)), X)
    assert graph.compile("cpu")(X).tolist() == [[10] * 3, [0] * 3]


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda x: x if x > 0 else -x, plait.Error, "no value to branch on"),
        (lambda x: x * (x == np.float32(0)), TypeError, "__eq__"),
        (lambda x: X * x, TypeError, "__rmul__"),
        (lambda x: (x, 3), plait.Error, "'out.1' is a int"),
        (lambda x: x @ ops.zeros([2]), plait.Error, r"test_capture.py:\d+: matmul"),
    ],
)
def test_slips_are_errors(function, error, words):
    with pytest.raises(error, match=words):
        plait.capture(function, X)


def test_a_key_is_drawn_from_once():
    with pytest.raises(plait.Error, match="key"):
        plait.capture(
            lambda key: ops.random_normal(key, [2]) - ops.random_normal(key, [2]), plait.make_key(0)
        )
