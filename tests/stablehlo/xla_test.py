"""XLA runs what `plait dump --format stablehlo` writes, and gives the reference's results."""

import os
import subprocess

import jax
import jax.extend
import numpy as np
import pytest
from safetensors.numpy import load_file

STRICT = {"xla_allow_excess_precision": False}
# Unoptimised machine code compiles sooner. XLA's own rewrites still run.
QUICK = STRICT | {"xla_backend_optimization_level": 0}

on_request = pytest.mark.skipif(
    os.environ.get("PLAIT_XLA_ALL") != "1", reason="slow: PLAIT_XLA_ALL=1 runs it"
)


def run_module(text, inputs, flags):
    backend = jax.extend.backend.get_backend(os.environ.get("PLAIT_XLA_BACKEND", "cpu"))
    device = backend.devices()[0]
    options = jax.extend.backend.get_compile_options(1, 1, env_options_overrides=flags)
    with jax.enable_x64():
        executable = backend.compile_and_load(text, [device], options)
        outputs = executable.execute([jax.device_put(x, device) for x in inputs])
        return [np.asarray(output) for output in outputs]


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
def check(built, tmp_path):
    def check_group(group, *flag_sets):
        subprocess.run([built("tests/stablehlo/write_cases"), group, tmp_path], check=True)
        graphs = sorted(tmp_path.glob("*.pb"))
        assert graphs
        faults = []
        for graph in graphs:
            dump = [built("tools/plait"), "dump", graph, "--format", "stablehlo"]
            text = subprocess.run(dump, check=True, stdout=subprocess.PIPE, text=True).stdout
            arrays = load_file(graph.with_suffix(".safetensors"))
            count = sum(name.startswith("input.") for name in arrays)
            inputs = [arrays[f"input.{i}"] for i in range(count)]
            names = graph.with_suffix(".txt").read_text().splitlines()
            for flags in flag_sets:
                outputs = run_module(text, inputs, flags)
                for i, (name, y) in enumerate(zip(names, outputs, strict=True)):
                    if fault := difference(y, arrays[f"expected.{i}"], arrays[f"allowed.{i}"]):
                        faults.append(f"{name}: {fault}")
        assert not faults, "\n".join(faults)

    return check_group


def test_c12_forward_and_backward_graphs(check):
    check("split_convolution", STRICT, {})


@pytest.mark.parametrize("group", ["special_values", "casts", "structure", "bad_indices"])
def test_where_stablehlo_differs(check, group):
    check(group, STRICT)


@pytest.mark.parametrize(
    "variant",
    ["f32", "bf16", "derivative"]
    + [pytest.param(v, marks=on_request) for v in ["f64", "f16", "per_sample", "vmap", "large"]],
)
def test_op_samples(check, variant):
    check(variant, QUICK)
