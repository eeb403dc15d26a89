"""PyTorch's private interfaces: a change in them shows."""

import contextlib
from pathlib import Path

import pytest
import torch

import plait
from plait._torch import importer, internals


def test_the_pinned_releases_are_the_oldest_and_the_newest_that_it_names():
    tests = Path(__file__).parents[1]
    for name, (major, minor) in {"": internals.OLDEST, "_newest": internals.NEWEST}.items():
        assert f"\ntorch=={major}.{minor}." in (tests / f"requirements{name}.txt").read_text()


def does_nothing(*_):
    return contextlib.nullcontext()


@pytest.mark.parametrize(
    ("name", "broken", "message"),
    [
        ("diverting_functions", does_nothing, "an autograd.Function"),
        ("diverting_grad", does_nothing, "torch.func"),
        ("diverting_vmap", does_nothing, "torch.func"),
        ("diverting_checks", does_nothing, "a failed check"),
        ("with_gradient_hooks", lambda _: [], "a gradient hook"),
        ("saved_tensor_hook", lambda: None, "saved tensors"),
        ("ENTER_AUTOCAST", None, "autocast"),
    ],
)
def test_a_probe_notices_one_that_has_stopped_working(name, broken, message, monkeypatch):
    monkeypatch.setattr(internals, name, broken)
    importer.check_pytorch.cache_clear()
    for _ in range(2):
        with pytest.raises(plait.Error, match=f"cannot import programs from PyTorch.*{message}"):
            plait.from_torch(torch.sin, torch.ones(2))


@pytest.mark.parametrize(
    "mode",
    [
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.autocast("cpu"),
        lambda: torch.device("meta"),
    ],
)
def test_the_probes_pass_in_any_mode_and_leave_the_random_state(mode):
    importer.check_pytorch.cache_clear()
    state = torch.get_rng_state()
    with mode():
        importer.check_pytorch()
    assert torch.equal(torch.get_rng_state(), state)
