"""The models of onnx_cases.py."""

import numpy as np
import onnx
import pytest
from onnx.helper import make_tensor_type_proto
from onnx_cases import CASES, SAMPLES
from onnx_harness import assert_close, run_models


def with_free_inputs(model):
    """Takes out the initialisers of the model's inputs, and gives them as arrays."""
    inputs = {}
    for tensor in list(model.graph.initializer):
        for value in model.graph.input:
            if value.name == tensor.name:
                value.type.CopyFrom(make_tensor_type_proto(tensor.data_type, tensor.dims))
                inputs[tensor.name] = onnx.numpy_helper.to_array(tensor)
                model.graph.initializer.remove(tensor)
    return model, inputs


@pytest.fixture(scope="module")
def outcomes(built, tmp_path_factory):
    models = {name: with_free_inputs(case.model()) for name, case in CASES.items()}
    return run_models(built("tests/onnx/run_models"), tmp_path_factory.mktemp("cases"), models)


@pytest.mark.parametrize("name", CASES)
def test_case(outcomes, name):
    outcome = outcomes[name]
    assert (outcome.error, outcome.fixed) == ("", [])
    y = outcome.outputs["y"]  # The importer has checked its type against the declared one.
    assert_close(y.ravel(), np.array(CASES[name].expected, y.dtype), rtol=1e-6, atol=0)


def test_samples_are_the_cases():
    samples = {path.stem: onnx.load(path) for path in SAMPLES.glob("*.onnx")}
    assert samples == {name: case.model() for name, case in CASES.items()}, "Run onnx_cases.py."
