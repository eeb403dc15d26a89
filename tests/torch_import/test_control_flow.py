"""torch.cond, scan and checkpoint inside an imported function, against eager PyTorch."""

import copy
import re

import pytest
import torch
from comparison import as_list, assert_same, check
from torch import nn, tensor
from torch._higher_order_ops.scan import scan
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import plait


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


def root_or_double(x):
    return torch.cond(x > 0, torch.sqrt, lambda x: 2 * x, (x,))


def test_the_other_branch_adds_nothing_to_a_gradient(device):
    gradient = plait.from_torch(root_or_double, tensor(0.0)).grad()
    assert gradient.compile(device)(tensor(0.0)) == 2
    assert gradient.vmap(3).compile(device)(tensor([0.0, 4, -1])).tolist() == [2, 0.25, 2]


def python_cond(predicate, if_true, if_false, operands):
    return (if_true if predicate else if_false)(*operands)


def python_scan(step, carry, xs, dim=0, reverse=False):
    ys = []
    for x in xs.flip(dim).unbind(dim) if reverse else xs.unbind(dim):
        carry, y = step(carry, x)
        ys.append(y)
    return carry, torch.stack(ys[::-1] if reverse else ys, dim)


def branching(cond, scan, w, x):
    def nested(x):
        return cond(x[0, 0] > 0, torch.exp, lambda x: x * w, (x,)), w.cos()

    return sum(y.sum() for y in cond(x.sum() > 0, lambda x: ((x * w).sin(), w * 2), nested, (x,)))


def looping(cond, scan, w, x):
    def step(carry, row):
        h = cond(row[0] > 0, torch.tanh, torch.sin, (carry["h"] * w + row,))
        return {"h": h, "count": carry["count"] + 1}, h * carry["count"]

    last, ys = scan(step, {"h": torch.zeros_like(w), "count": tensor(0)}, x, reverse=True)
    return last["h"].sum() + (ys * x).square().sum()


@pytest.mark.parametrize("fn", [branching, looping])
def test_derivatives_of_any_order_at_any_size(fn, device):
    def with_penalty(w, x, cond=torch.cond, scan=scan):
        y = fn(cond, scan, w, x)
        return y + torch.autograd.grad(y, w, create_graph=True)[0].square().sum()

    def eager(x):
        y = with_penalty(w, x, python_cond, python_scan)
        return y.detach(), *torch.autograd.grad(y, w)

    w = randn(3).requires_grad_()
    graph = plait.from_torch(with_penalty, w, randn(4, 3), dims={"x": {0: plait.Dim("n", min=1)}})
    program = graph.value_and_grad(["w"]).compile(device)
    for x in (randn(4, 3), randn(2, 3) + 2, randn(1, 3) - 2):
        assert_same(as_list(program(w, x)), eager(x))
    xs = randn(3, 4, 3)
    each = plait.from_torch(with_penalty, w, xs[0]).value_and_grad(["w"]).vmap(3, ["x"])
    expected = [torch.stack(x) for x in zip(*map(eager, xs), strict=True)]
    assert_same(as_list(each.compile(device)(w, xs)), expected)


def test_a_scan_along_another_axis():
    def f(x):
        return scan(lambda total, column: (total + column, total * column), x[:, 0] * 2, x, dim=1)

    x = randn(2, 3)
    assert_same(as_list(plait.from_torch(f, x).compile("reference")(x)), f(x))


def test_each_step_of_a_scan_draws_its_own_numbers():
    def f(x):
        return scan(lambda carry, row: (carry + 1, functional.dropout(row)), x[0, 0], x)[1]

    x = torch.ones(4, 64)
    assert len(plait.from_torch(f, x).compile("reference")(x, plait.make_key(0)).unique(dim=0)) == 4


def test_an_assertion_holds_only_in_its_branch():
    def checked_root(x):
        torch._assert_async(x > 1, "too small")
        return x.sqrt()

    graph = plait.from_torch(
        lambda x: torch.cond(x > 0, checked_root, torch.neg, (x,)), tensor(4.0)
    )
    program = graph.compile("reference")
    assert program(tensor(-3.0)) == 3
    with pytest.raises(plait.Error, match="too small"):
        program(tensor(0.5))


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: torch.cond(x[0] > 0, torch.sum, torch.sin, (x,)), "same tree"),
        (lambda x: torch.cond(x[0] > 0, torch.sin_, torch.sin, (x,)), "from outside"),
        (lambda x: scan(lambda carry, y: (carry.sum(), y), x, x), "like the initial one"),
    ],
)
def test_what_is_refused(fn, message):
    with pytest.raises(plait.Error, match=message):
        plait.from_torch(fn, randn(3))


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_is_plaits_own(is_reentrant, device):
    def f(model, x):
        return checkpoint(model, x, use_reentrant=is_reentrant).square().sum()

    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh()).double().to(device)
    twin, x = copy.deepcopy(model), randn(5, 3).to(device).requires_grad_()
    graph = plait.from_torch(f, model, x, dims={"x": {0: plait.Dim("n", min=2)}})
    assert "= checkpoint" in str(graph)
    ours = as_list(graph.grad().compile(device)(model, x))
    theirs = torch.autograd.grad(twin(x).square().sum(), list(twin.parameters()))
    assert_same(ours[: len(theirs)], theirs)
    assert_same(list(model.buffers()), list(twin.buffers()))


def recomputed(fn, *args):
    return checkpoint(fn, *args, use_reentrant=False)


def with_a_kept_tensor(w, x):
    kept = []

    def block(x):
        kept.append((w * x).sin())
        return {"y": recomputed(torch.exp, kept[0]), "x": x, "order": x.argsort()}

    return recomputed(block, x), kept


def with_a_penalty(w, x):
    y = recomputed(lambda x: (w * x).sin(), x)
    return torch.autograd.grad(y.sum(), x, create_graph=True)


def with_a_leaf_inside(w, x):
    def block(x):
        t = x.detach().requires_grad_()
        return (w * t).sin(), t

    y, t = recomputed(block, x)
    return torch.autograd.grad(y.sum(), t, create_graph=True)


def with_a_later_write(w, x):
    y, part = recomputed(lambda x: ((y := w * x), y[1:]), x)
    part.mul_(2)
    return y, part


@pytest.mark.parametrize(
    "fn", [with_a_kept_tensor, with_a_penalty, with_a_leaf_inside, with_a_later_write]
)
def test_checkpoints(fn):
    check(fn, randn(3).requires_grad_(), randn(3).requires_grad_())


def test_an_unused_result_of_a_checkpoint_adds_nothing_to_a_gradient():
    check(lambda x: recomputed(lambda x: (2 * x, x.sqrt()), x)[0], tensor([0.0, 4]))


def test_checkpoints_save_memory():
    def least_budget(call):
        def f(blocks, x):
            for block in blocks:
                x = x + call(block, x)
            return x.sum()

        graph = plait.from_torch(f, blocks, torch.ones(1024, 8)).grad()
        with pytest.raises(plait.Error, match="needs at least") as error:
            graph.compile("cpu", memory_budget=1, disable=["chunking", "rematerialization"])
        return int(re.findall(r"at least (\d+) bytes", str(error.value))[0])

    blocks = nn.ModuleList(
        nn.Sequential(nn.Linear(8, 128), nn.Tanh(), nn.Linear(128, 8)) for _ in range(8)
    )
    assert least_budget(recomputed) < least_budget(lambda block, x: block(x)) / 2


def test_a_gradient_by_a_result_that_the_checkpoint_reads_is_refused():
    def f(x):
        y, z = recomputed(lambda x: ((y := x.sin()), y.exp()), x)
        return torch.autograd.grad((y + z).sum(), y)

    with pytest.raises(plait.Error, match="middle of a checkpoint"):
        plait.from_torch(f, randn(3).requires_grad_())


def test_a_checkpoint_repeats_its_dropout(device):
    def f(x):
        kept = []

        def block(x):
            kept.append(functional.dropout(x))
            return kept[0] * x

        return recomputed(block, x).sum(), kept[0]

    x = torch.ones(3, 64, device=device)
    program = plait.from_torch(f, x[0]).grad().vmap(3).compile(device)
    gradient, kept = program(x, plait.make_key(0))
    assert_same([gradient], [2 * kept])
    assert len(kept.unique(dim=0)) == 3
