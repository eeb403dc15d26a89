"""Runs many ONNX models through one process of run_models."""

import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import safetensors
import safetensors.numpy

Arrays = Mapping[str, Any]

DTYPES = {
    "F64": np.float64,
    "F32": np.float32,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "I64": np.int64,
    "I32": np.int32,
    "I16": np.int16,
    "I8": np.int8,
    "U32": np.uint32,
    "U8": np.uint8,
    "BOOL": np.bool_,
}


@dataclass
class Outcome:
    outputs: Arrays
    error: str  # starts with the status code
    fixed: list[str]  # the inputs that needed --const


def read_arrays(path: Path) -> Arrays:
    return {
        name: np.frombuffer(entry["data"], DTYPES[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in safetensors.deserialize(path.read_bytes())
    }


def write_arrays(arrays: Arrays, path: Path) -> None:
    """Leaves out what Plait has no type for."""
    safetensors.numpy.save_file(
        {
            name: np.array(array, order="C")
            for name, array in arrays.items()
            if getattr(array, "dtype", None) in list(DTYPES.values())
        },
        path,
    )


def _text_of(path: Path) -> str:
    return path.read_text() if path.exists() else ""


def run_models(
    program: Path,
    scratch: Path,
    models: Mapping[str, tuple[onnx.ModelProto, Arrays]],
    device: str = "cpu",
) -> dict[str, Outcome]:
    """Takes a model and its inputs under each name."""
    for name, (model, inputs) in models.items():
        (scratch / name).mkdir()
        onnx.save(model, scratch / name / "model.onnx")
        write_arrays(inputs, scratch / name / "inputs.safetensors")
    folders = "".join(f"{scratch / name}\n" for name in models)
    done = subprocess.run([program, device], input=folders, capture_output=True, text=True)
    assert done.returncode == 0, f"crashed on {done.stdout.split()[-1:]}: {done.stderr}"
    outcomes = {}
    for name in models:
        error = _text_of(scratch / name / "error.txt")
        outputs = {} if error else read_arrays(scratch / name / "outputs.safetensors")
        outcomes[name] = Outcome(outputs, error, _text_of(scratch / name / "fixed.txt").split())
    return outcomes


def assert_close(actual: Any, expected: Any, rtol: float, atol: float) -> None:
    """Types and shapes must be equal, and so must integers."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype.kind in "iub":
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol)
