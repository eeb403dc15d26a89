"""Fixtures for all Python tests."""

import functools
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[1]


@functools.cache
def has_gpu():
    from plait import _core

    return _core.default_device() != "cpu"


@pytest.fixture(scope="session")
def built():
    """From a target's path, such as "tools/plait", to the file that Bazel built."""

    def find(target):
        path = ROOT / "bazel-bin" / target
        assert path.exists(), f"{target} is not built. tools/pytest builds //tests:pytest_programs."
        return path

    return find


@pytest.fixture
def plait(built, tmp_path):
    """Runs the command in `tmp_path`. Gives its output, and then any warning or error."""

    def run(*words, fails=False):
        command = [built("tools/plait"), *words]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == (2 if fails else 0), done.stderr
        return done.stdout + done.stderr

    return run


def difference(actual, expected, allowed):
    """Says how `actual` is wrong, or returns None."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
    wrong = actual != expected
    if expected.dtype.kind not in "biu":
        got, wanted = actual.astype(np.float64), expected.astype(np.float64)
        with np.errstate(invalid="ignore"):
            wrong &= ~(np.abs(got - wanted) <= allowed) & ~(np.isnan(got) & np.isnan(wanted))
    if not wrong.any():
        return None
    return f"at {np.argwhere(wrong)[:4].tolist()}: {actual[wrong][:4]}, not {expected[wrong][:4]}"


@pytest.fixture
def check_cases(built, tmp_path):
    """Holds an export to the reference, on a group of tests/stablehlo/write_cases.cc.

    `run` goes from a graph's file and its inputs to the outputs of each of its ways to run it.
    """
    import ml_dtypes  # noqa: F401 (It gives NumPy bf16.)
    from safetensors.numpy import load_file

    def check(group, run):
        subprocess.run([built("tests/stablehlo/write_cases"), group, tmp_path], check=True)
        graphs = sorted(tmp_path.glob("*.pb"))
        assert graphs
        faults = []
        for graph in graphs:
            arrays = load_file(graph.with_suffix(".safetensors"))
            count = sum(name.startswith("input.") for name in arrays)
            names = graph.with_suffix(".txt").read_text().splitlines()
            for outputs in run(graph, [arrays[f"input.{i}"] for i in range(count)]):
                for i, (name, y) in enumerate(zip(names, outputs, strict=True)):
                    if fault := difference(y, arrays[f"expected.{i}"], arrays[f"allowed.{i}"]):
                        faults.append(f"{name}: {fault}")
        assert not faults, "\n".join(faults)

    return check


@pytest.fixture
def gpu():
    if not has_gpu():
        assert not os.environ.get("PLAIT_REQUIRE_GPU"), "PLAIT_REQUIRE_GPU is set"
        pytest.skip("needs a GPU")
    return "cuda:0"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("gpu") if request.param == "cuda" else "cpu"
