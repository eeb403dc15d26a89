"""What a function does to autograd, the random state and PyTorch's modes is kept or refused."""

import contextlib
import random
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from comparison import check
from torch import nn, tensor
from torch.autograd import Function, forward_ad
from torch.autograd.function import once_differentiable
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import plait

ONES = torch.ones(2)


def linear(*weights):
    layer = nn.Linear(len(weights), 1, bias=False)
    layer.weight.data.copy_(tensor([weights]))
    return layer


def gradient(fn, *args):
    """By the first argument, which is a tensor or has one weight."""
    found = plait.from_torch(fn, *args).grad().compile("reference")(*args)
    return (found[0] if isinstance(found, plait.Outputs) else found).flatten().tolist()


def decayed(model, x):
    return model(x).sum() + sum(p.square().sum() for p in model.parameters() if p.requires_grad)


def test_code_may_read_requires_grad():
    assert gradient(decayed, linear(1, 2), ONES) == [3, 5]


def test_a_flag_that_was_read_must_not_change():
    model = linear(1, 2)
    program = plait.from_torch(decayed, model, ONES).compile("reference")
    model.requires_grad_(False)
    with pytest.raises(plait.Error, match=r"requires_grad of 'model\.weight', which was True"):
        program(model, ONES)


def test_what_was_said_to_need_no_gradient_gets_none():
    def f(x):
        return (x * 2 if (x + 1).requires_grad else x).sum()

    assert gradient(f, ONES.clone().requires_grad_()) == [2, 2]
    assert plait.from_torch(f, ONES).compile("reference")(ONES) == 2
    with pytest.raises(plait.Error, match="examples that require grad"):
        gradient(f, ONES)


def test_derived_tensors_have_pytorchs_flags():
    def flags(w, x):
        with torch.no_grad():
            quiet = w * 2
        made = torch.zeros(2, requires_grad=True)
        tensors = w, x, w * x, x * 2, w.detach(), quiet, w > 0, x.type_as(w), w.data, made, made + 1
        return tensor([[t.requires_grad, t.is_leaf, t.grad_fn is None] for t in tensors])

    args = ONES.clone().requires_grad_(), ONES
    assert torch.equal(plait.from_torch(flags, *args).compile("reference")(*args), flags(*args))


def test_a_layer_may_be_frozen_for_one_use():
    def f(critic, x):
        critic.requires_grad_(False)
        frozen = critic(10 * x)
        critic.requires_grad_(True)
        return (frozen + critic(x)).sum()

    assert gradient(f, linear(1, 2), ONES) == [1, 1]


def test_a_layer_that_is_left_frozen_is_so_after_a_call():
    def f(model, x):
        model[0].weight.requires_grad = False
        return model(x).sum()

    model = nn.Sequential(linear(1, 2), linear(3))
    program = plait.from_torch(f, model, ONES).grad().compile("reference")
    assert model[0].weight.requires_grad
    assert program(model, ONES)["grad.model"] == {"1.weight": 3}
    assert not model[0].weight.requires_grad


def squared(model, x):
    return model(x).square().sum()


def test_a_hook_is_refused_whenever_it_was_registered():
    model = linear(1, 1)
    program = plait.from_torch(squared, model, ONES).grad().compile("reference")
    with model.weight.register_hook(lambda g: g * tensor([1, 0])):
        with pytest.raises(plait.Error, match=r"'model\.weight' has a gradient hook"):
            plait.from_torch(squared, model, ONES)
        with pytest.raises(plait.Error, match=r"'model\.weight' has a gradient hook"):
            program(model, ONES)
    with model.register_full_backward_hook(lambda *_: None):
        with pytest.raises(plait.Error, match="backward hook"):
            plait.from_torch(squared, model, ONES)
        with pytest.raises(plait.Error, match="other hooks"):
            program(model, ONES)
    assert program(model, ONES)[0].tolist() == [[4, 4]]


def test_a_dual_example_is_refused():
    with forward_ad.dual_level(), pytest.raises(plait.Error, match="tangent"):
        plait.from_torch(torch.sin, forward_ad.make_dual(ONES, ONES))


class IgnoresSecond(Function):
    @staticmethod
    def forward(context, a, b):
        return 2 * a, b.clone()

    @staticmethod
    def backward(context, da, db):
        return 2 * da, None


def test_none_from_a_function_is_no_gradient_of_zeros():
    def f(x):
        return torch.add(*IgnoresSecond.apply(x, x.sqrt())).sum()

    assert gradient(f, tensor([0.0, 4])) == [2, 2]


class SeesAbsence(Function):
    @staticmethod
    def forward(context, x):
        context.set_materialize_grads(False)
        return x * 2, x * 3

    @staticmethod
    def backward(context, da, db):
        return da * 7 if db is None else db if da is None else da + db


def test_a_function_may_see_that_a_cotangent_is_absent():
    assert gradient(lambda x: SeesAbsence.apply(x)[0].sum(), ONES) == [7, 7]
    assert gradient(lambda x: torch.add(*SeesAbsence.apply(x)).sum(), ONES) == [2, 2]
    with pytest.raises(plait.Error, match="set_materialize_grads"):
        plait.from_torch(SeesAbsence.apply, ONES)


class Once(Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x

    @staticmethod
    @once_differentiable
    def backward(context, dy):
        return 2 * context.saved_tensors[0] * dy


class Forward(Function):
    @staticmethod
    def forward(context, x):
        return x * 2


class Tripled(Function):
    @staticmethod
    def forward(context, x):
        context.mark_dirty(x)
        return x.mul_(3)

    @staticmethod
    def backward(context, dy):
        return dy * 4


def test_a_missing_derivative_is_an_error_once_it_is_wanted():
    assert gradient(lambda x: Once.apply(x).sum(), ONES) == [2, 2]
    with pytest.raises(plait.Error, match="once_differentiable"):
        gradient(lambda x: torch.func.grad(lambda y: Once.apply(y).sum())(x).sum(), ONES)
    assert plait.from_torch(Forward.apply, ONES).compile("reference")(ONES).tolist() == [2, 2]
    with pytest.raises(plait.Error, match=r"Forward\.backward fails"):
        gradient(lambda x: Forward.apply(x).sum(), ONES)


def in_inference_mode(x):
    with torch.inference_mode():
        y = x * 2
    return x * y.clone()


def with_a_temporary_folder(x):
    with tempfile.TemporaryDirectory():
        return x * x


def saved_on_the_host(x):
    with torch.autograd.graph.save_on_cpu():
        return x * x


def with_chosen_kernels(x):
    with (
        torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
        torch.backends.cudnn.flags(enabled=False),
        torch.profiler.record_function("part"),
    ):
        return x * x


@pytest.mark.parametrize(
    "fn",
    [
        in_inference_mode,
        saved_on_the_host,
        with_a_temporary_folder,
        with_chosen_kernels,
        lambda x: Tripled.apply(x * 1) * x,
        lambda x: x * x.detach().requires_grad_(),
        lambda x: x * torch.autograd.Variable(x),
        lambda x: checkpoint(torch.sin, x, use_reentrant=False),
        lambda x: x * torch.ones(2, requires_grad=True),
        lambda x: x * random.Random(3).random(),
        lambda x: torch.compile(torch.sin, backend="eager")(x),
    ],
)
def test_what_is_kept(fn):
    check(fn, tensor([1.0, 2]))


def test_a_reentrant_checkpoint_is_kept_if_pytorch_differentiates_it():
    def f(model, x):
        return checkpoint(model, x, use_reentrant=True).sum()

    assert gradient(f, linear(1, 2), ONES.clone().requires_grad_()) == [1, 1]
    with pytest.raises(plait.Error, match="use_reentrant=False"):
        gradient(f, linear(1, 2), ONES)


def within(manager):
    def f(x):
        with manager():
            return x * torch.rand(2)

    return f


def after(action):
    def f(x):
        action()
        return x * 2

    return f


def swallowed(x):
    with contextlib.suppress(Exception):
        torch.manual_seed(3)
    return x * torch.rand(2)


def on_another_thread(x):
    y = x.clone()
    with ThreadPoolExecutor() as pool:
        pool.submit(y.mul_, 2)
    return y


class Doubling(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **kwargs or {}) * 2


@torch.library.custom_op("plait_test::log", mutates_args=())
def log(x: torch.Tensor) -> None:
    print(x)


log.register_fake(lambda x: None)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (after(lambda: torch.manual_seed(3)), "manual_seed"),
        (after(lambda: torch.default_generator.manual_seed(3)), "manual_seed"),
        (within(lambda: torch.random.fork_rng([])), "fork_rng"),
        (swallowed, "manual_seed"),
        (lambda x: x * torch.rand(2, generator=torch.Generator()), "generator of its own"),
        (lambda x: x * random.random(), "Python's random state"),
        (lambda x: x * random.Random().random(), "Python's random state"),
        (lambda x: torch.asarray(x, copy=True, requires_grad=False), "asarray"),
        (on_another_thread, "another thread"),
        (lambda x: x * np.random.rand(), "NumPy's random state"),
        (within(forward_ad.dual_level), "forward-mode"),
        (within(Doubling), "Doubling"),
        (within(lambda: torch.autograd.graph.saved_tensors_hooks(abs, abs)), "saved_tensors_hooks"),
        (within(torch._C._AutoDispatchBelowAutograd), "dispatch keys"),
        (after(lambda: torch.set_grad_enabled(False)), "the grad mode"),
        (after(lambda: torch.set_flush_denormal(True)), "set_flush_denormal"),
        (after(lambda: torch.use_deterministic_algorithms(True)), "use_deterministic_algorithms"),
        (after(lambda: torch.set_default_dtype(torch.float64)), "set_default_dtype"),
        (lambda x: (x * 2).retain_grad(), "retain_grad"),
        (lambda x: setattr(x, "grad", x), r"\.grad"),
        (lambda x: x.requires_grad_().sin().grad_fn.register_hook(print), "grad_fn.register_hook"),
        (lambda x: x * x.data_ptr(), "data_ptr"),
        (lambda x: x * x._version, "_version"),
        (lambda x: x.share_memory_(), "share_memory_"),
        (lambda x: (log(x), x * 2), "plait_test.log"),
    ],
)
def test_what_is_refused(fn, message):
    state = torch.get_rng_state()
    with pytest.raises(plait.Error, match=message):
        plait.from_torch(fn, ONES)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.is_grad_enabled() and torch.get_default_dtype() == torch.float32
    assert not torch.are_deterministic_algorithms_enabled()


def dropped(model, x):
    return model(x).sum()


@pytest.mark.parametrize("share_keys", [False, True])
def test_one_key_gives_each_example_its_own_dropout(share_keys, device):
    model = nn.Sequential(nn.Dropout(0.5), linear(*[1] * 64)).to(device)
    xs, key = torch.ones(4, 64, device=device), plait.make_key(0)
    graph = plait.from_torch(dropped, model, xs[0])
    assert graph.roles == {"model.1.weight": "trainable", "x": "data", "random_key": "key"}
    each = graph.grad().vmap(4, share_keys=share_keys).compile(device)(model, xs, key)[0]
    assert set(each.unique().tolist()) == {0, 2}
    assert len(each.unique(dim=0)) == (1 if share_keys else 4)
    clipped = graph.clipped_grad(4, 1.0, share_keys=share_keys).compile(device)(model, xs, key)
    torch.testing.assert_close(clipped[0], (each / each.norm(dim=-1, keepdim=True)).sum(0))
