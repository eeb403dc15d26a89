"""torch.compile with sizes and numbers that Dynamo leaves open."""

import pytest
import torch
from comparison import assert_same
from models import TASKS

import plait._torch.backend  # noqa: F401
from plait._torch.dynamo import variants
from plait._torch.dynamo.compiled_call import CompiledCall
from plait._torch.ir.trees import tensors_in


@pytest.fixture
def imports(monkeypatch):
    """The calls that have been traced and built."""
    torch.compiler.reset()
    made = []

    def build(*args):
        made.append(CompiledCall(*args))
        return made[-1]

    monkeypatch.setattr(variants, "CompiledCall", build)
    return made


def compare(compiled, fn, *args):
    actual, expected = compiled(*args), fn(*args)
    assert_same(tensors_in(actual), tensors_in(expected))
    assert [x.stride() for x in tensors_in(actual)] == [x.stride() for x in tensors_in(expected)]
    leaves = [x for x in tensors_in(args) if x.requires_grad]
    if leaves:
        ours, theirs = (
            torch.autograd.grad(tensors_in(y)[0].sum(), leaves) for y in (actual, expected)
        )
        assert_same(ours, theirs)
    return actual, expected


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x.sum(),
        lambda x: (x @ x.t() / x.shape[1]).softmax(-1) * torch.arange(x.shape[0], device=x.device),
        lambda x: (x.sin().t()[1:], x.cos().view(x.shape[1], -1)),
        lambda x: x.t().exp(),
    ],
)
def test_one_import_serves_all_sizes(fn, imports, device):
    compiled = torch.compile(fn, backend="plait", dynamic=True)
    for shape in [(3, 5), (7, 4), (4, 30), (9, 6), (3, 5)]:
        compare(compiled, fn, torch.randn(shape, device=device, requires_grad=True))
    assert len(imports) == 1


def test_a_usual_size_is_imported_as_a_fixed_one(imports):
    compiled = torch.compile(torch.nn.functional.softplus, backend="plait", dynamic=True)
    for size in [5, 3, *[7] * 40, 4, 7]:
        compare(compiled, torch.nn.functional.softplus, torch.randn(size))
    assert len(imports) == 2


def test_a_cut_batch_and_a_returned_size(imports, device):
    def fn(x):
        return x.contiguous().mul_(2), x.shape[1] * 2

    compiled, whole = (
        torch.compile(fn, backend="plait", dynamic=True),
        torch.randn(3, 20, device=device),
    )
    before = whole.clone()
    for length in (5, 9, 11):
        actual, expected = compare(compiled, fn, whole[:, :length])
        assert actual[1] == expected[1]
    assert torch.equal(whole, before)
    assert len(imports) == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_new_numbers_need_no_import(dtype, imports, device):
    def fn(x, rate, step):
        return torch.add(x * (1 - rate), x.sin(), alpha=-rate / (1 - 0.9**step)) + step

    compiled = torch.compile(fn, backend="plait")
    x = torch.randn(5, dtype=dtype, device=device, requires_grad=True)
    for step in range(2, 12):
        compare(compiled, fn, x, 0.37 / step, step)
    assert len(imports) <= 2  # Dynamo opens a number once it has changed.


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, k: x.topk(k).values,
        lambda x, k: x.new_ones(k, 2) * x.sum(),
        lambda x, k: torch.nn.functional.interpolate(x[None, None], size=7) * k,
    ],
)
def test_what_cannot_stay_open_is_compiled_for_each_value(fn, imports):
    compiled = torch.compile(fn, backend="plait", dynamic=True)
    for size, k in [(9, 2), (10, 3), (12, 4), (9, 5)]:
        compare(compiled, fn, torch.randn(size, requires_grad=True), k)


def test_a_language_model_is_imported_once(imports, device):
    torch.manual_seed(0)
    model = TASKS["distilbert"]("small").model.to(device)
    compiled = torch.compile(model, backend="plait", dynamic=True)
    counts = []
    for shape in [(3, 9), (5, 17), (4, 6)]:
        ids = torch.randint(1, 100, shape, device=device)
        call = {"input_ids": ids, "attention_mask": (ids > 20).long(), "labels": ids}
        ours, theirs = (
            torch.autograd.grad(f(**call).loss, list(model.parameters())) for f in (compiled, model)
        )
        assert_same(ours, theirs)
        counts.append(len(imports))
    assert counts[0] == counts[-1]
