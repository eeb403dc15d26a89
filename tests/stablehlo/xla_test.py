"""XLA runs what `plait dump --format stablehlo` writes, and gives the reference's results."""

import os
import subprocess

import jax
import jax.extend
import numpy as np
import pytest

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


@pytest.fixture
def check(built, check_cases):
    def check_group(group, *flag_sets):
        def run(graph, inputs):
            dump = [built("tools/plait"), "dump", graph, "--format", "stablehlo"]
            text = subprocess.run(dump, check=True, stdout=subprocess.PIPE, text=True).stdout
            return [run_module(text, inputs, flags) for flags in flag_sets]

        check_cases(group, run)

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
