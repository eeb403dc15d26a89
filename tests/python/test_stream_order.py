"""A call is one more piece of work on PyTorch's current stream."""

import numpy as np
import pytest
import torch
from small_graphs import doubling, graph_of, lookup

import plait
from plait._core import ops

SIZE = 1 << 20


def keep_busy():
    """Holds the current stream up for some 50 ms, so that work out of order shows."""
    torch.cuda._sleep(100_000_000)


@pytest.fixture(params=["default", "side"])
def stream(request, gpu):
    chosen = torch.cuda.default_stream() if request.param == "default" else torch.cuda.Stream()
    with torch.cuda.stream(chosen):
        yield chosen
    torch.cuda.synchronize()


def test_a_run_comes_after_earlier_work_and_before_later_work(stream):
    program = doubling([SIZE]).compile("cuda", defer_errors=True)
    x, total = torch.zeros(SIZE, device="cuda"), torch.zeros(SIZE, device="cuda")
    for value in range(1, 7):  # Enough for a CUDA graph to take over.
        keep_busy()
        x.fill_(value)
        y = program(x)
        x.fill_(-1000)
        total += y
    assert (total == 42).all()


@pytest.mark.parametrize("defer_errors", [False, True])
def test_a_call_without_indices_does_not_wait(stream, defer_errors):
    program = doubling([SIZE]).compile("cuda", defer_errors=defer_errors)
    x = torch.ones(SIZE, device="cuda")
    for _ in range(4):
        program(x)
    for _ in range(10):
        keep_busy()
    y = program(x)
    assert not stream.query()
    assert (y == 2).all()


def test_memory_that_is_freed_at_once_is_not_reused_too_early(stream):
    program = doubling([2, SIZE]).compile("cuda", defer_errors=True)
    results = []
    keep_busy()
    for value in range(8):
        results.append(program(torch.full([SIZE, 2], float(value), device="cuda").T))
        torch.full([2, SIZE], -1.0, device="cuda")
    assert [y.unique().tolist() for y in results] == [[2 * value] for value in range(8)]


def test_one_program_on_two_streams_keeps_its_intermediate_values_apart(gpu):
    def cube(x):
        return {"y": ops.matmul(ops.matmul(x, x), x)}

    program = graph_of(cube, {"x": ("f32", [1024, 1024])}).compile(gpu, defer_errors=True)
    eye = torch.eye(1024, device=gpu)
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    torch.cuda.synchronize()
    results = []
    for value in range(20):
        with torch.cuda.stream(streams[value % 2]):
            if value < 2:
                keep_busy()
            results.append(program(eye * value))
    torch.cuda.synchronize()
    assert all(torch.equal(y, eye * value**3) for value, y in enumerate(results))


@pytest.mark.parametrize("kind", ["array", "tensor", "pinned tensor", "pinned array"])
def test_host_memory_may_change_as_soon_as_the_call_returns(stream, kind):
    inputs = {"a": ("f32", [SIZE]), "b": ("f32", [SIZE])}
    program = graph_of(lambda a, b: {"y": ops.add(a, b)}, inputs).compile("cuda", defer_errors=True)
    host = torch.ones(SIZE, pin_memory="pinned" in kind)
    on_gpu = torch.ones(SIZE, device="cuda")
    program(on_gpu, on_gpu)
    keep_busy()
    y = program(on_gpu, host.numpy() if "array" in kind else host)
    host.fill_(-1000)
    assert y.is_cuda
    assert (y == 2).all()


def test_a_program_on_the_cpu_waits_for_a_tensor_on_the_gpu(stream):
    program = doubling([4]).compile("cpu")
    x = torch.zeros(4, device="cuda")
    keep_busy()
    assert program(x.add_(3)).tolist() == [6] * 4


def test_arrays_come_back_from_a_program_with_bound_tensors(stream):
    table = torch.arange(8.0, device="cuda").reshape(4, 2)
    program = lookup().bind(table=table).compile()
    assert program.device == "cuda:0"
    keep_busy()
    table += 1
    assert np.array_equal(program(np.array([3, 0, 1])), [[7, 8], [1, 2], [3, 4]])


def test_a_deferred_error_is_raised_once_by_synchronize(stream):
    program = lookup().compile("cuda", defer_errors=True)
    program(torch.ones(4, 2, device="cuda"), torch.tensor([0, 77, 1], device="cuda"))
    with pytest.raises(plait.Error, match="77"):
        program.synchronize()
    program.synchronize()


def test_a_call_takes_memory_only_for_its_result(stream):
    program = doubling([SIZE]).compile("cuda")
    x = torch.ones(SIZE, device="cuda")
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    program(x)
    assert torch.cuda.max_memory_allocated() == before + x.nbytes
    assert torch.cuda.memory_allocated() == before


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_call_inside_pytorchs_capture_of_a_cuda_graph_is_refused(gpu):
    program = doubling([4]).compile(gpu)
    x = torch.ones(4, device=gpu)
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        program(x)
    capture = torch.cuda.graph(torch.cuda.CUDAGraph(), stream=side)
    with capture, pytest.raises(plait.Error, match="being captured"):
        program(x)
    assert program(x).tolist() == [2] * 4


def test_ever_new_addresses_and_memory_that_pytorch_gives_back(gpu):
    program = doubling([SIZE]).compile(gpu)
    for _ in range(2):
        xs = [torch.full([SIZE], float(value), device=gpu) for value in range(40)]
        ys = [program(x) for x in xs]
        assert [y.unique().item() for y in ys] == list(range(0, 80, 2))
        del xs, ys
        torch.cuda.empty_cache()
