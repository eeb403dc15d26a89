"""The benchmark's imported workloads: the small ones' results, and the full ones' plans."""

import json
import re
import subprocess
import sys
from pathlib import Path

import imported_agreement
import per_sample_readers
import pytest
import save_graphs
import torch
from frameworks import Torch
from imported_steps import PlaitStep
from imported_workloads import IMPORTED

from plait import from_torch

ROOT = Path(__file__).resolve().parents[2]

# For an H100, since CI cannot time them: steps, MiB touched and MiB at the peak. Lower a budget
# when a plan shrinks. Raise one only with a measurement that shows that nothing got slower.
BUDGETS = {
    "llama": (189, 15533, 4013),
    "bert": (293, 10087, 1742),
    "resnet50": (533, 20327, 2958),
    "convnext": (279, 11581, 1822),
    "forces": (52, 3193, 599),
    "lstm": (1372, 8590, 263),
    "top_p": (16, 410, 78),
}


@pytest.fixture
def ops():
    allowed = torch.backends.cudnn.allow_tf32
    yield Torch("cpu")
    torch.backends.cudnn.allow_tf32 = allowed


@pytest.mark.parametrize("name", IMPORTED)
def test_a_small_workload_agrees_with_pytorch(name, ops):
    assert imported_agreement.check(name, "relaxed", ops, small=True)["problems"] == []


def test_a_wrong_result_does_not_agree(ops, monkeypatch):
    right = PlaitStep.__call__
    monkeypatch.setattr(PlaitStep, "__call__", lambda step: 1.001 * right(step))
    verdict = imported_agreement.check("top_p", "relaxed", ops, small=True)
    assert verdict["problems"] == ["out differs by 1.0e-03 in float32"]


@pytest.mark.parametrize("name", IMPORTED)
def test_a_full_plan_keeps_to_its_steps_traffic_and_memory(name, plait, tmp_path):
    plan = plait("plan", save_graphs.save(name, tmp_path), "--numerics=relaxed", "--no-buffers")
    summary = r"peak: (\d+) bytes.*\nsteps: (\d+) generated, (\d+) in libraries, over (\d+) bytes"
    ((peak, kernels, library_calls, touched),) = (map(int, x) for x in re.findall(summary, plan))
    steps, touched_mib, peak_mib = BUDGETS[name]
    assert kernels + library_calls <= steps
    assert touched <= touched_mib << 20
    assert peak <= peak_mib << 20


@pytest.mark.parametrize("name", per_sample_readers.READERS)
def test_a_reader_of_per_sample_gradients_is_factored(name, plait, tmp_path):
    reader, width = per_sample_readers.READERS[name], 200
    torch.manual_seed(0)
    weights = [torch.randn(width, width) / width**0.5 for _ in range(2)]
    args = weights, torch.randn(21, min(reader.tokens, 3), width), torch.randn(width, width)
    graph = from_torch(lambda w, xs, side: per_sample_readers.plain(reader, w, xs, side), *args)
    expected = per_sample_readers.by_hand(reader, *args)
    result = graph.compile("cpu", numerics="relaxed")(*args)
    assert (result - expected).norm() < 0.02 * expected.norm()
    graph.save(tmp_path / "graph.pb")
    plan = plait("plan", tmp_path / "graph.pb", "--numerics=relaxed")
    assert "per-sample product" in plan
    assert f"[21,{width},{width}]" not in plan.replace(" ", "")


def test_one_command_times_and_profiles_a_workload(built, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    results, profile = tmp_path / "results.json", tmp_path / "profile.txt"
    flags = ["--workloads=top_p", "--small", "--quick", "--skip-check", "--device=cpu"]
    files = ["--json", results, "--profile", profile, "--plait-command", built("tools/plait")]
    subprocess.run(
        [sys.executable, ROOT / "tools/benchmark/compare.py", *flags, *files], check=True
    )
    row = json.loads(results.read_text())["rows"]["top_p"]
    assert all(reply["ms"] > 0 for reply in [*row["plait"].values(), row["peers"]["eager"]])
    assert "imported_workloads.py" in profile.read_text()
