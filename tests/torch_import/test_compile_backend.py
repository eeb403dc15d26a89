"""torch.compile(backend="plait") against eager PyTorch."""

import copy

import pytest
import torch
from models import TASKS
from test_autograd_state import IgnoresSecond
from test_regions import Clipped
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import plait
import plait._torch.backend  # an installed package has an entry point instead
from plait._torch.conventions import share_at_tie
from plait._torch.importer import check_pytorch


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def runs(monkeypatch):
    """The programs that Plait has run."""
    check_pytorch()  # whose probes would count too
    programs, run = [], plait.Program._run

    def noted(program, *args):
        programs.append(program)
        return run(program, *args)

    monkeypatch.setattr(plait.Program, "_run", noted)
    return programs


def compiled(fn, **options):
    return torch.compile(fn, backend="plait", **options)


def test_training_with_batch_norm_and_a_last_smaller_batch(device, runs):
    model = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(True), nn.Linear(6, 2))
    model, twin = model.to(device), copy.deepcopy(model).to(device)
    batches = [torch.randn(size, 4, device=device) for size in (8, 8, 5)]
    for module, call in ((model, compiled(model, fullgraph=True)), (twin, twin)):
        optimizer = torch.optim.SGD(module.parameters(), 0.1)
        for x in batches:
            optimizer.zero_grad()
            call(x).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    assert not model[1].running_mean.requires_grad
    assert (len(runs), len(set(runs))) == (6, 4)


def with_a_graph_break(x, w):
    y = (x @ w).t().sin()
    y = y * 2 if y.sum() > 0 else y
    return y.t().view(-1)


def with_views_and_writes(x, w):
    y = x @ w
    x[0] *= 2
    with torch.no_grad():
        w.add_(1)
    return y, y[1], x[:, 1], y.argmax(), y.detach()


@pytest.mark.parametrize(
    "fn",
    [
        with_a_graph_break,
        lambda x, w: Clipped.apply(x @ w, 0.5),
        lambda x, w: checkpoint(lambda y: (y @ w).sin(), x, use_reentrant=False),
        lambda x, w: x.sin() * w.detach().sum(),
    ],
)
def test_results_and_gradients(fn):
    args = [torch.randn(3, 3, requires_grad=True) for _ in range(2)]
    ours, theirs = compiled(fn)(*args), fn(*args)
    torch.testing.assert_close(ours, theirs)
    gradients = [
        torch.autograd.grad(y.cos().sum(), args, allow_unused=True) for y in (ours, theirs)
    ]
    torch.testing.assert_close(*gradients)


def test_writes_reach_the_inputs_and_views_stay_views():
    def outcome(fn):
        torch.manual_seed(0)
        leaf, w = torch.randn(3, 3, requires_grad=True), torch.randn(3, 3)
        x = leaf * 1
        y, row, column, position, detached = fn(x, w.requires_grad_())
        row.add_(5)
        column.mul_(3)
        assert not detached.requires_grad
        return x, w, y, position, detached, torch.autograd.grad((x * x).sum(), leaf)

    torch.testing.assert_close(
        *map(outcome, (compiled(with_views_and_writes), with_views_and_writes))
    )


def test_a_number_may_change_between_calls():
    scaled = compiled(lambda x, factor, count: x[:count] * factor)
    for factor, count in ((0.5, 2), (1.5, 3), (2.5, 4), (1.5, 2)):
        assert scaled(torch.ones(5), factor, count).tolist() == [factor] * count


def test_autocast_and_no_grad_around_the_call(device):
    layer, x = nn.Linear(4, 4).to(device), torch.randn(2, 4, device=device)
    call = compiled(layer, options={"threads": 1})
    with torch.autocast(x.device.type, torch.bfloat16):
        torch.testing.assert_close(call(x), layer(x))
    with torch.no_grad():
        assert not call(x).requires_grad
    with torch.inference_mode():
        torch.testing.assert_close(call(x), layer(x))


@pytest.mark.parametrize("kind", [nn.Dropout, nn.Dropout1d, nn.AlphaDropout])
@pytest.mark.parametrize(("rate", "trains"), [(0.5, False), (0, True)])
def test_a_dropout_in_place_that_is_off_does_nothing(kind, rate, trains, device):
    model = nn.Sequential(nn.Hardtanh(), kind(rate, inplace=True)).train(trains)
    x = torch.ones(8, 8, device=device)
    assert torch.equal(compiled(model)(x), x)
    assert torch.equal(plait.from_torch(model, x).compile(device)(x), x)


def test_dropout_follows_the_seed_and_its_gradient_the_mask(device):
    drop, x = compiled(nn.Dropout(0.5)), torch.ones(100, device=device, requires_grad=True)
    first, second = drop(x), drop(x)
    torch.manual_seed(0)
    assert torch.equal(drop(x), first)
    assert not torch.equal(first, second)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)


@pytest.mark.parametrize("name", ["gpt2"])
def test_a_transformers_model(name, device, runs):
    task = TASKS[name]("small")
    model, batch = task.model.to(device), [x.to(device) for x in task.batch]

    def gradients(module):
        return torch.autograd.grad(task.run(module, *batch)[0], list(model.parameters()))

    torch.testing.assert_close(gradients(compiled(model)), gradients(model))
    assert runs


def test_refusals():
    x = torch.ones(4, requires_grad=True)
    with pytest.raises(plait.Error, match="no second derivatives"):
        torch.autograd.grad(compiled(lambda x: x.sin().sum())(x), x, create_graph=True)
    with pytest.raises(RuntimeError, match="only the options"):
        compiled(lambda x: x + 1, options={"fast": True})(x)
    with pytest.raises(plait.Error, match="numerics must be"):
        compiled(lambda x: x + 1, options={"numerics": "fast"})(x)


def two_results(x, w):
    shared = x * w
    return 2 * shared, shared.sqrt(), w.sin()


@pytest.mark.parametrize("used", [[0], [1], [2], [0, 2], [0, 1, 2]])
def test_a_result_that_goes_unused_gives_no_gradient(used, device):
    def gradients(fn):
        args = [torch.tensor(x, device=device, requires_grad=True) for x in ([0.0, 4], [1.0, 1])]
        results = fn(*args)
        return torch.autograd.grad(sum(results[i].sum() for i in used), args, allow_unused=True)

    ours = gradients(compiled(two_results))
    torch.testing.assert_close(ours, gradients(two_results), equal_nan=True)
    assert used != [0] or ours[0].tolist() == [2, 2]


def test_none_from_a_function_is_no_gradient_of_zeros():
    x = torch.tensor([0.0, 4], requires_grad=True)
    torch.add(*compiled(lambda x: IgnoresSecond.apply(x, x.sqrt()))(x)).sum().backward()
    assert x.grad.tolist() == [2, 2]


def test_a_tensor_with_a_static_address_is_read_and_written():
    state, weight = torch.ones(1), torch.ones(1, requires_grad=True)
    for x in (state, weight):
        torch._dynamo.mark_static_address(x, guard=True)
    read = compiled(lambda x: x * state * weight)
    assert read(torch.ones(1)) == 1
    state.add_(1)
    assert read(torch.ones(1)) == 2
    compiled(lambda x: state.add_(x))(torch.ones(1))
    read(torch.ones(1)).backward()
    assert weight.grad == state == 3


def test_a_tangent_is_kept():
    call, x = compiled(lambda x: x.square().sum()), torch.tensor([1.0, 2])
    assert call(x) == 5
    with forward_ad.dual_level():
        assert forward_ad.unpack_dual(call(forward_ad.make_dual(x, torch.ones(2)))).tangent == 6


def test_a_hook_runs():
    w = torch.ones(2, requires_grad=True)
    w.register_hook(lambda gradient: gradient * torch.tensor([1, 0]))
    compiled(lambda w: w.sum().square())(w).backward()
    assert w.grad.tolist() == [4, 0]


def seeded_twice(x, seed=torch.manual_seed):
    seed(3)
    first = x * torch.rand_like(x)
    seed(3)
    return first, x * torch.rand_like(x)


def forked(x):
    with torch.random.fork_rng([x.device] if x.is_cuda else []):
        first = x * torch.rand_like(x)
    return first, x * torch.rand_like(x)


@pytest.mark.parametrize("draws", [seeded_twice, forked])
def test_the_function_may_set_the_random_state(draws, device):
    assert torch.equal(*compiled(draws)(torch.ones(4, device=device)))


def test_a_seed_that_dynamo_leaves_in_the_graph_holds(gpu):
    assert torch.equal(*compiled(seeded_twice)(torch.ones(4, device=gpu), torch.cuda.manual_seed))


def test_a_first_call_inside_a_checkpoint():
    share_at_tie.cache_clear()
    check_pytorch.cache_clear()
    x = torch.tensor([-1.0, 2], requires_grad=True)
    checkpoint(compiled(lambda x: x.clamp(min=0).square()), x, use_reentrant=False).sum().backward()
    assert x.grad.tolist() == [0, 4]


@pytest.mark.parametrize("result", [lambda x: x * 2, lambda x: x])
def test_an_assertion_holds(result):
    def f(x):
        torch._assert_async((x > 0).all(), "x is negative")
        return result(x)

    x = torch.ones(2)
    assert torch.equal(compiled(f)(x), f(x))
    with pytest.raises(plait.Error, match="x is negative"):
        compiled(f)(-x)
