"""A program follows PyTorch's choices of a device and of determinism."""

from unittest import mock

import pytest
import torch

import plait
from plait import _core


@pytest.fixture
def graph():
    return plait.from_torch(lambda x, i: torch.zeros(4).index_add(0, i, x), X, INDICES)


X, INDICES = torch.randn(100000), torch.randint(4, [100000])


@pytest.fixture
def requests(monkeypatch, graph):
    """The index and `deterministic` of each compile, on a machine that claims to have GPUs."""
    seen, options = [], _core.compile_options

    def for_the_host(kind, index, relaxed, tf32, deterministic, *rest):
        seen.append((index, deterministic))
        return options("reference", 0, relaxed, tf32, deterministic, *rest)

    monkeypatch.setattr(_core, "compile_options", for_the_host)
    monkeypatch.setattr(_core, "default_device", lambda: "cuda:0")
    return seen


@pytest.fixture
def make_deterministic():
    yield lambda: torch.use_deterministic_algorithms(True)
    torch.use_deterministic_algorithms(False)


def test_the_default_gpu_is_pytorchs_current_one(graph, requests):
    with mock.patch.multiple(torch.cuda, is_initialized=lambda: True, current_device=lambda: 3):
        devices = [graph.compile(device).device for device in (None, "cuda", "cuda:1")]
    assert devices == ["cuda:3", "cuda:3", "cuda:1"]
    assert [index for index, _ in requests] == [3, 3, 1]


def test_a_closure_on_the_host_does_not_choose_the_device(requests):
    assert plait.from_torch(lambda x: x * X, X).compile().device == "cuda:0"


def test_determinism_is_followed_unless_the_option_is_given(graph, requests, make_deterministic):
    earlier, fixed = graph.compile(), graph.compile(deterministic=False)
    make_deterministic()
    graph.compile()
    assert [repeats for _, repeats in requests] == [False, False, True]
    for program in (fixed, earlier, earlier):
        program(X, INDICES)
    assert [repeats for _, repeats in requests[3:]] == [True]


def test_sums_on_a_gpu_then_repeat(graph, gpu, make_deterministic):
    program, args = graph.compile(gpu), (X.to(gpu), INDICES.to(gpu))
    program(*args)
    make_deterministic()
    assert len({tuple(program(*args).tolist()) for _ in range(20)}) == 1
