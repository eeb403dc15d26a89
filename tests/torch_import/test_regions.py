"""torch.func's transforms, autograd.Functions and random draws inside a captured function."""

import pytest
import torch
from comparison import check
from torch.func import grad, grad_and_value, vmap
from torch.utils.checkpoint import checkpoint

import plait

W, XS = torch.randn(4, 3, dtype=torch.float64), torch.randn(5, 4, dtype=torch.float64)


def loss(w, x):
    return (x @ w).tanh().square().sum()


class Clipped(torch.autograd.Function):
    """Its gradient is not that of its forward pass."""

    @staticmethod
    def forward(context, x, bound):
        y = x.exp()
        context.save_for_backward(y)
        context.bound = bound
        return y

    @staticmethod
    def backward(context, dy):
        return dy * context.saved_tensors[0].clamp(max=context.bound), None


@pytest.mark.parametrize(
    "fn",
    [
        lambda w, xs: vmap(grad(loss), (None, 0))(w, xs),
        lambda w, xs: grad_and_value(loss, (0, 1))(w, xs),
        lambda w, xs: grad(lambda p: (loss(p["w"], xs), p["w"] * 2), has_aux=True)({"w": w}),
        lambda w, xs: vmap(lambda x: x[:4] @ w, 1, 1, chunk_size=2)(xs),
        lambda w, xs: grad(lambda w: grad(loss, 1)(w, xs).square().sum())(w),
        lambda w, xs: Clipped.apply(xs @ w, 0.5).sin(),
        lambda w, xs: checkpoint(loss, w, xs, use_reentrant=False),
    ],
)
def test_values_and_gradients(fn):
    check(fn, W, XS)


def test_a_custom_gradient_holds_for_each_example():
    graph = plait.from_torch(lambda x: Clipped.apply(x, 0.5).sum(), XS[0]).grad().vmap(5)
    torch.testing.assert_close(graph.compile("cpu")(XS), XS.exp().clamp(max=0.5))


def test_vmap_draws_as_its_randomness_says():
    def rows(randomness):
        graph = plait.from_torch(vmap(lambda x: x + torch.rand(4), randomness=randomness), XS * 0)
        return graph.compile("reference")(XS * 0, plait.make_key(0)).unique(dim=0).shape[0]

    assert (rows("same"), rows("different")) == (1, 5)
    with pytest.raises(plait.Error, match="randomness"):
        rows("error")
