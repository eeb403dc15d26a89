"""What Plait lacks runs in PyTorch, between compiled parts."""

import copy

import pytest
import torch
from comparison import assert_same
from torch import nn

import plait
import plait._torch.backend
from plait._torch.ir.trees import tensors_in


@torch.library.custom_op("plait_tests::tripled", mutates_args=())
def tripled(x: torch.Tensor) -> torch.Tensor:
    return x * 3


tripled.register_fake(torch.empty_like)
tripled.register_autograd(lambda _, dy: dy * 3)


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def in_the_middle(x):
    return tripled(x.sin() + 1).cos() * x


def with_a_write(x):
    y = x.sin()
    row = y[0]
    z = tripled(y)
    row.add_(z[1])
    return y + row, row


def with_modes(x):
    with torch.autocast(x.device.type, torch.bfloat16):
        y = tripled(x @ x.t()) @ x
    with torch.no_grad():
        z = tripled(x.sin()).cos()
    return y.float() + z * x, y


def with_several_results(x):
    values, vectors = torch.linalg.eig(x[:, :3] @ x[:, :3].t())
    a, b = x.split(2, 1)
    return tripled(a) * b + values.real.sum() + vectors.abs().sum()


def with_sizes(x):
    count = x.shape[0] * 2
    return tripled(x + 1).view(count, -1) / count


CASES = {
    in_the_middle: (2, ["tripled"]),
    with_a_write: (1, ["tripled", "getitem", "add_", "add"]),
    with_modes: (4, ["tripled", "tripled"]),
    with_several_results: None,
    with_sizes: (2, ["tripled"]),
    tripled: (0, ["tripled"]),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("fn", CASES, ids=lambda fn: getattr(fn, "__name__", "alone"))
def test_values_and_gradients(fn, dynamic, device):
    compiled = torch.compile(lambda x: fn(x), backend="plait", dynamic=dynamic)
    for rows in (3, 3) if fn is with_several_results else (3, 5):
        x = torch.randn(rows, 4, device=device, requires_grad=True)
        actual, expected = tensors_in(compiled(x)), tensors_in(fn(x))
        assert_same(actual, expected, via=expected)
        ours, theirs = (torch.autograd.grad(y[0].sum(), x) for y in (actual, expected))
        assert_same(ours, theirs, via=expected)
    if CASES[fn]:
        report = plait.explain(compiled, x)
        ops = [one.op.removesuffix(".default") for one in report.fallbacks]
        assert (report.programs, ops) == CASES[fn]


def test_explain_names_the_op_its_line_and_the_reason():
    line = in_the_middle.__code__.co_firstlineno + 1
    report = str(plait.explain(in_the_middle, torch.ones(2))).splitlines()
    assert report[0] == "Plait ran 2 program(s), and PyTorch 1 op(s)."
    assert report[1].endswith(f"{__file__}:{line}: Plait lacks plait_tests.tripled.default")
    assert not plait.explain(torch.sin, torch.ones(2)).fallbacks


def test_an_op_is_split_off_in_each_layer_at_once():
    def fn(x):
        for _ in range(12):
            x = tripled(x.tanh())
        return x

    report = plait.explain(fn, torch.ones(2))
    assert (report.programs, len(report.fallbacks)) == (12, 12)
    assert "12 times" in str(report)


def test_inputs_that_overlap_are_written_as_in_pytorch():
    def fn(a, b):
        return a.add_(1) + b

    ours, theirs = torch.zeros(4), torch.zeros(4)
    actual = torch.compile(fn, backend="plait")(ours[:3], ours[1:])
    assert_same([actual, ours], [fn(theirs[:3], theirs[1:]), theirs])


def test_torch_func():
    fn = torch.func.vmap(torch.func.grad(lambda x: x**3))
    assert torch.compile(fn, backend="plait")(torch.tensor([1.0, 2])).tolist() == [3, 12]


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD])
def test_an_optimiser_step_with_clipping(kind, foreach, device):
    ours = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)).to(device)
    theirs, x = copy.deepcopy(ours), torch.randn(5, 3, device=device)
    for model in (ours, theirs):
        optimizer = kind(model.parameters(), lr=0.1, weight_decay=0.1, foreach=foreach)

        def step(model=model, optimizer=optimizer):
            nn.utils.clip_grad_norm_(model.parameters(), 0.1, foreach=foreach)
            optimizer.step()

        for _ in range(3):
            optimizer.zero_grad()
            model(x).square().sum().backward()
            report = plait.explain(step) if model is ours else step()
            assert model is theirs or (report.programs and not report.fallbacks), str(report)
    assert_same(list(ours.parameters()), list(theirs.parameters()))
