"""The command refuses a bad ONNX file by its cause, with little memory to do it in."""

import os
import resource
import subprocess

import pytest
from onnx import TensorProto, helper

CAP_BYTES = 256 << 20


def model_bytes(location, elements=2):
    weight = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[elements])
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=location)
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, [elements])
    graph = helper.make_graph([helper.make_node("Neg", ["w"], ["y"])], "g", [], [output], [weight])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


@pytest.fixture
def run_import(built, tmp_path):
    folder = tmp_path / "model"
    (folder / "data").mkdir(parents=True)
    for path in (tmp_path / "outside", folder / "data/inside"):
        path.write_bytes(bytes(8))
    (folder / "link").symlink_to(tmp_path / "outside")
    (folder / "up").symlink_to(tmp_path)

    def run(content, size=None):
        path = folder / "m.onnx"
        path.write_bytes(content)
        os.truncate(path, size or len(content))
        return subprocess.run(
            [built("tools/plait"), "import", path, "-o", folder / "g.pb"],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES)),
            capture_output=True,
            text=True,
        )

    return run


def test_external_data_must_be_in_the_folder(run_import, tmp_path):
    assert run_import(model_bytes("data/inside")).returncode == 0
    outside = str(tmp_path / "outside")
    for location in ("../outside", outside, "link", "up/outside", "missing/../link"):
        assert "own folder" in run_import(model_bytes(location)).stderr, location


def test_sizes_are_checked_before_memory_is_taken(run_import):
    whole = model_bytes("data/inside")
    assert "which has only 8" in run_import(model_bytes("data/inside", 1 << 40)).stderr
    assert "cut short" in run_import(whole[: len(whole) // 2]).stderr
    assert "limit" in run_import(whole, size=5 << 30).stderr
