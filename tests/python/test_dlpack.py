"""Tensors and arrays of every type and layout, on the way in and out."""

import gc
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from small_graphs import doubling, graph_of, identity, lookup

import plait
from plait import _arrays, _core
from plait._core import ops

TYPES = {
    "f64": (torch.float64, np.float64),
    "f32": (torch.float32, np.float32),
    "f16": (torch.float16, np.float16),
    "bf16": (torch.bfloat16, ml_dtypes.bfloat16),
    "i64": (torch.int64, np.int64),
    "i32": (torch.int32, np.int32),
    "i16": (torch.int16, np.int16),
    "i8": (torch.int8, np.int8),
    "u32": (torch.uint32, np.uint32),
    "u8": (torch.uint8, np.uint8),
    "bool": (torch.bool, np.bool_),
}


@pytest.mark.parametrize("dtype", TYPES)
def test_each_type_arrives_and_returns_as_its_kind(device, dtype):
    graph = graph_of(lambda x: {"same": x, "wide": ops.cast(x, "f64")}, {"x": (dtype, [3])})
    program = graph.compile(device)
    values = [1, 0, {"bool": 1, "i8": -100}.get(dtype, 200)]
    tensor = torch.tensor(values, dtype=TYPES[dtype][0])
    for x in [tensor, tensor.to(device), np.array(values, TYPES[dtype][1])]:
        same, wide = program(x)
        assert (type(same), same.dtype, str(same.device)) == (type(x), x.dtype, str(x.device))
        assert same.tolist() == wide.tolist() == values


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1, 1)])
def test_scalars_and_empty_tensors(device, shape):
    program = doubling(shape).compile(device)
    for x in [torch.ones(shape, device=device), np.ones(shape, np.float32)]:
        y = program(x)
        assert y.shape == shape
        assert (y == 2).all()


def test_tensors_of_any_layout(device):
    program = doubling([64, 64]).compile(device)
    base = torch.randn(130, 130, device=device)
    layouts = [
        base[:64, :64],
        base[:128:2, :128:2],
        base[:64, :64].contiguous().T,
        base[0, :64].expand(64, 64),
        base.flatten()[1 : 1 + 64 * 64].view(64, 64),  # dense, but aligned to only 4 bytes
        torch.complex(base, base + 1)[:64, :64].conj().imag,
        torch._neg_view(base[:64, :64].contiguous()),
        torch.nn.Parameter(base[:64, :64].clone()) * 3,
    ]
    for x in layouts:
        assert torch.equal(program(x), x + x)


def test_other_tensors_at_one_address_are_not_taken_for_the_first(device):
    program = doubling([2, 2]).compile(device)
    x = torch.arange(4.0, device=device).reshape(2, 2)
    for view in [x, x.T, torch._neg_view(x), x.as_strided((2, 2), (0, 1)), x]:
        assert torch.equal(program(view), view + view)
    for view in [x.view(torch.int32), x.view(4), x[:1], x.to_sparse()]:
        with pytest.raises(plait.Error, match="the input 'x'"):
            program(view)


def test_a_tensor_that_changes_in_place_is_read_as_it_is_now(device):
    program = doubling([2, 2]).compile(device)
    x = torch.nn.Parameter(torch.arange(4.0, device=device).reshape(2, 2), requires_grad=False)
    for change in [lambda: None, x.t_, lambda: x.set_(x + 1), lambda: setattr(x, "data", x * 3)]:
        change()
        assert torch.equal(program(x), x + x)
    with pytest.raises(plait.Error, match=r"the input 'x' must be f32\[2,2\], but is f32\[4\]"):
        program(x.resize_(4))


def test_a_tensor_at_an_odd_address():
    x = torch.frombuffer(
        bytearray(b"." + np.float32([1, 2]).tobytes()), dtype=torch.float32, offset=1
    )
    assert doubling([2]).compile("cpu")(x).tolist() == [2, 4]


@pytest.mark.parametrize("shape", [(), (2, 0, 3), (2, 1, 3)])
def test_a_result_is_like_a_tensor_of_pytorchs_own(device, shape):
    x = torch.ones(shape, device=device)
    program = doubling(shape).compile(device)
    y = program(x)
    assert (y.stride(), y.untyped_storage().nbytes()) == (x.stride(), x.nbytes)
    assert y.untyped_storage().resizable() and not y.is_inference()
    with torch.inference_mode():
        assert program(x).is_inference()


def test_arrays_of_any_layout(device):
    program = doubling([4, 4]).compile(device)
    base = np.arange(16, dtype=np.float32).reshape(4, 4)
    layouts = [
        base.T,
        base[::-1],
        np.broadcast_to(base[0], (4, 4)),
        base.astype(">f4"),
        np.frombuffer(base.tobytes(), np.float32).reshape(4, 4),  # read-only
        np.frombuffer(b"." + base.tobytes(), np.float32, offset=1).reshape(4, 4),
    ]
    for x in layouts:
        assert_array_equal(program(x), x + x)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.ones(2, dtype=torch.complex64), "no element type complex64"),
        (lambda: np.ones(2, np.uint16), "no element type uint16"),
        (lambda: np.array(["a", "b"]), "no element type"),
        (lambda: torch.ones(2).to_sparse(), "sparse"),
        (lambda: torch.ones(2).to_mkldnn(), "sparse or nested"),
        (lambda: torch.ones(2, dtype=torch.uint64), "no element type uint64"),
        (lambda: torch.ones(2, device="meta"), "meta device"),
        (lambda: torch._subclasses.FakeTensorMode().from_tensor(torch.ones(2)), "FakeTensor"),
        (lambda: np.ma.masked_array(np.ones(2, np.float32), [0, 1]), "masked"),
    ],
)
def test_what_has_no_plain_values_is_refused(make, message):
    with pytest.raises(plait.Error, match=f"the input 'x': .*{message}"):
        doubling([2]).compile("cpu")(make())


def test_tensors_under_pytorchs_transforms_are_refused():
    program = doubling([2]).compile("cpu")
    with pytest.raises(RuntimeError):
        torch.vmap(program)(torch.ones(3, 2))


@pytest.mark.parametrize("make", [torch.zeros, lambda size: np.zeros(size, np.float32)])
def test_an_input_is_shared_and_not_copied(make):
    x, y = make(3), np.empty(3, np.float32)
    borrowed = _arrays.to_array(x)
    x += 4
    arrays = [borrowed, _arrays.to_array(y)]
    core = doubling([3]).compile("cpu")._core
    core.run((x,), (y,), _core.Borrower(), (), lambda position, _: arrays[position], False)
    assert y.tolist() == [8, 8, 8]


def test_a_call_allocates_only_its_result():
    x = np.ones(1 << 20, np.float32)
    program = doubling(x.shape).compile("cpu")
    tracemalloc.start()
    y = program(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert y.nbytes <= peak < 1.1 * y.nbytes


def test_results_are_new_and_outlive_the_program(device):
    program = graph_of(lambda x: {"a": x, "b": x}, {"x": ("f32", [2])}).compile(device)
    x = torch.ones(2, device=device)
    a, b = program(x)
    later, _ = program(x * 5)
    del program
    gc.collect()
    a += 1
    assert [t.tolist() for t in (x, a, b, later)] == [[1, 1], [2, 2], [1, 1], [5, 5]]


def test_a_call_keeps_neither_inputs_nor_results(device):
    program = identity("f32", [2]).compile(device)
    array = np.ones(2, np.float32)
    references = sys.getrefcount(array)
    result = weakref.ref(program(array))
    assert sys.getrefcount(array) == references
    assert result() is None


def test_a_bad_index_is_raised_by_its_own_call(device):
    program = lookup().compile(device)
    table = torch.arange(8.0, device=device).reshape(4, 2)
    with pytest.raises(plait.Error, match="77"):
        program(table, torch.tensor([0, 77, 1], device=device))
    with pytest.raises(plait.Error, match="78"):
        program(table.cpu().numpy(), np.array([0, 78, 1]))
    assert torch.equal(program(table, torch.tensor([3, 0, 1], device=device)), table[[3, 0, 1]])


def test_threads_share_a_program(device):
    program = doubling([1000]).compile(device)

    def is_right(number):
        x = torch.full([1000], float(number), device=device)
        return torch.equal(program(x), x + x)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(200)))
