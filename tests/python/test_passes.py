import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import plait
from plait import TensorType, ops

X = np.array([0.3, 1.6, 100.0], np.float32)
PYTHONPATH = str(Path(plait.__file__).parents[1])


def model(x):
    with plait.name_scope("head"):
        return ops.sum(ops.round(x) * 2 + ops.log(ops.exp(x) + 1))


GRAPH = plait.capture(model, X)


@plait.node_pass
def straight_through(node, *operands):
    if node.op == "round":
        return operands[0] + ops.stop_gradient(ops.round(operands[0]) - operands[0])


STABLE = plait.pattern_pass(lambda z: ops.log(ops.exp(z) + 1), ops.softplus, name="stable")


def test_a_pipeline_names_passes_and_reports_their_matches():
    result = GRAPH.rewrite("stable | straight_through | grad", STABLE, straight_through)
    assert [report[:2] for report in result.pass_reports] == [
        ("stable", 1),
        ("straight_through", 1),
        ("grad", None),
    ]
    np.testing.assert_allclose(result.compile("cpu")(X), 2 + 1 / (1 + np.exp(-X)), rtol=1e-6)
    (new,) = (node for node in STABLE(GRAPH).nodes if node.op == "softplus")
    assert (new.scope, new.made_by, new.line) == ("head", "stable", GRAPH.nodes[0].line)


def test_a_graph_pass_keeps_bound_arguments_and_sums_its_parts():
    both = plait.Pass(lambda graph: STABLE(straight_through(graph)).grad(), name="both")
    result = GRAPH.bind(x=X).rewrite(both)
    assert result.pass_reports == (("both", 2, ()),)
    assert result.compile("cpu")()[2] == 3


def test_replacing_a_differentiated_node_warns():
    to_sine = plait.node_pass(lambda node, *x: ops.sin(*x) if node.op == "exp" else None)
    with pytest.warns(UserWarning, match="replaced exp, whose derivative stays"):
        to_sine(GRAPH.grad())


def test_an_exception_keeps_its_type_and_names_the_node():
    def fails(node, *operands):
        return {}[node.op] if node.op == "exp" else None

    with pytest.raises(KeyError) as raised:
        plait.node_pass(fails)(GRAPH)
    assert "in head: fails: at exp" in raised.value.__notes__[0]
    assert raised.traceback[-1].name == "fails"
    assert straight_through(GRAPH).pass_reports[0].matches == 1


def test_a_pattern_that_raises_for_some_types_skips_them_but_an_interrupt_ends_it():
    def only_scalars(z, error):
        if z.rank > 0:
            raise error
        return ops.exp(z)

    assert (
        plait.pattern_pass(lambda z: only_scalars(z, ValueError), ops.sin)(GRAPH)
        .pass_reports[0]
        .matches
        == 0
    )
    with pytest.raises(KeyboardInterrupt):
        plait.pattern_pass(lambda z: only_scalars(z, KeyboardInterrupt), ops.sin)(GRAPH)


@pytest.mark.parametrize(
    ("apply", "words"),
    [
        (
            plait.node_pass(lambda node, *x: ops.sum(x[0]) if node.op == "exp" else None),
            r"is f32\[\], but",
        ),
        (plait.node_pass(lambda node, *x: 1.0), "gives a float"),
        (plait.Pass(lambda graph: None), "must give a graph"),
        (lambda graph: graph.rewrite("stabel", STABLE), "Did you mean 'stable'"),
        (lambda graph: graph.rewrite(model), "is no pass"),
    ],
)
def test_slips_are_errors(apply, words):
    with pytest.raises(plait.Error, match=words):
        apply(GRAPH)


def test_a_pattern_with_examples_matches_other_shapes():
    matrix = TensorType("f32", (2, 2))
    regroup = plait.pattern_pass(
        lambda a, b, c: a @ b @ c, lambda a, b, c: a @ (b @ c), matrix, matrix, matrix
    )
    graph = plait.capture(
        lambda a, b: a @ b @ a, TensorType("f64", (9, 1)), TensorType("f64", (1, 9))
    )
    assert regroup(graph).nodes[0].results[0].type == ("f64", (1, 1))


def test_the_command_loads_a_module(built, tmp_path):
    GRAPH.save(tmp_path / "g.pb")
    (tmp_path / "mine.py").write_text("""
import plait
print("noise")
@plait.node_pass
def to_sine(node, *x):
    return plait.ops.sin(*x) if node.op == "exp" else None
broken = plait.node_pass(lambda node, *x: 1 / 0, name="broken")
""")

    def rewrite(plugin, passes):
        command = [built("tools/plait"), "rewrite", "g.pb", "--plugin", plugin, "--passes", passes]
        environment = os.environ | {"PLAIT_PYTHON": sys.executable, "PYTHONPATH": PYTHONPATH}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    done = rewrite("mine.py", "to_sine | grad")
    assert done.stdout.startswith("plait 2") and "cos(" in done.stdout
    assert "to_sine: 1 match" in done.stderr
    assert "warning" in rewrite("mine", "grad | to_sine").stderr
    failed = rewrite("mine.py", "broken")
    assert failed.returncode == 2 and "ZeroDivisionError" in failed.stderr


def test_the_golden_fixture_pins_a_pass(tmp_path):
    def run_pytest(op, *flags):
        (tmp_path / "test_mine.py").write_text(f"""
import numpy, plait, pytest
@pytest.mark.parametrize("size", [2, "a/b"])
def test_it(plait_golden, size):
    graph = plait.capture(lambda x: plait.ops.{op}(x), plait.TensorType("f32", (2,)))
    plait_golden(graph)
    plait_golden(graph.compile("cpu")(numpy.ones(2, "float32")))
""")
        command = [
            sys.executable,
            "-B",
            "-m",
            "pytest",
            "-p",
            "plait.pytest_plugin",
            "-p",
            "no:cacheprovider",
            *flags,
        ]
        environment = os.environ | {"PYTHONPATH": PYTHONPATH, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        ).stdout

    assert "--plait-update-golden" in run_pytest("exp")
    assert "2 passed" in run_pytest("exp", "--plait-update-golden")
    names = {path.name for path in (tmp_path / "golden/test_mine").iterdir()}
    assert names == {
        "test_it_2.txt",
        "test_it_2.2.safetensors",
        "test_it_a_b.txt",
        "test_it_a_b.2.safetensors",
    }
    assert "2 passed" in run_pytest("exp")
    assert "+ %1: f32[2] = sin(%x)" in run_pytest("sin")
