"""Half types, singular points and the special cases of PyTorch's kernels."""

import math

import pytest
import torch
from comparison import check
from torch import nn, tensor
from torch.nn import functional

import plait

F16, BF16 = torch.float16, torch.bfloat16


def value(fn, *args, device="reference"):
    return plait.from_torch(fn, *args).compile(device)(*args)


def gradient(fn, x):
    return plait.from_torch(lambda x: fn(x).sum(), x).grad().compile("reference")(x)


@pytest.mark.parametrize(("has_weights", "smoothing", "loss"), [(True, 0, 8), (False, 0.1, 7.6)])
def test_a_loss_of_halves_is_summed_in_float32(has_weights, smoothing, loss, device):
    def f(logits, labels, weights):
        weights = weights if has_weights else None
        return functional.cross_entropy(logits, labels, weights, label_smoothing=smoothing)

    logits, labels = tensor([[0, 8]] * 20000, dtype=F16), torch.zeros(20000, dtype=torch.int64)
    found = value(f, logits, labels, torch.ones(2, dtype=F16), device=device)
    torch.testing.assert_close(found, tensor(loss, dtype=F16))


def test_halves_are_rounded_and_divided_in_float32():
    assert value(lambda x: x.round(decimals=3), tensor([100.5], dtype=F16)) == 100.5
    assert value(lambda x: x // 0.1, tensor([100], dtype=F16)) == 999
    lowered = plait.from_torch(lambda x: (x @ x).round(decimals=3), torch.ones(1, 1)).autocast(F16)
    assert lowered.compile("reference")(tensor([[10.0]])) == 100


def test_a_bound_is_not_rounded_to_the_tensors_type():
    assert gradient(lambda x: functional.hardtanh(x, -0.7, 0.7), tensor([0.7], dtype=BF16)) == 1


@pytest.mark.parametrize("dtype", [F16, BF16])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x, bound: functional.hardtanh(x, -bound, bound),
        lambda x, bound: functional.threshold(x, bound, 9),
        lambda x, bound: functional.softplus(x, 1, bound),
        lambda x, bound: x.clamp(-bound, bound),
        lambda x, bound: x.clamp_min(bound),
        lambda x, bound: (x > bound, x <= bound, x == bound),
        functional.hardshrink,
        functional.softshrink,
    ],
)
def test_a_half_at_a_rounded_bound(fn, dtype):
    for bound in (0.3, 0.7):  # One is rounded up, and one down.
        check(lambda x, bound=bound: fn(x, bound), tensor([-bound, bound] * 32, dtype=dtype))


@pytest.mark.parametrize("dtype", [F16, BF16])
@pytest.mark.parametrize("divisor", [0.1, tensor(0.1)])
def test_a_quotient_of_halves_by_a_number(dtype, divisor):
    def f(x, divisor):
        rounded = (x.div(divisor, rounding_mode=mode) for mode in ("floor", "trunc"))
        return x // divisor, *rounded, x % divisor, x.fmod(divisor), divisor // x

    x = torch.arange(1, 101).to(dtype)
    ours = value(f, x, divisor) if torch.is_tensor(divisor) else value(lambda x: f(x, divisor), x)
    torch.testing.assert_close(tuple(ours), f(x, divisor), rtol=0, atol=0)


def test_gradients_that_are_defined_at_zero():
    assert gradient(lambda x: x.norm(0.5), tensor([0.0, 4])).tolist() == [0, 1]
    assert gradient(lambda x: x[0].atan2(x[1]), torch.zeros(2)).tolist() == [0, 0]


def test_the_weight_norm_of_a_vector_is_each_elements_own():
    layer = nn.PReLU(2)
    layer.weight.data.copy_(tensor([3, -4]))
    nn.utils.parametrizations.weight_norm(layer)
    x = -torch.ones(1, 2)
    assert plait.from_torch(layer, x).compile("reference")(x).tolist() == [[-3, 4]]


def test_a_resize_that_keeps_the_size_copies():
    def f(x):
        return functional.interpolate(x, scale_factor=1.2, mode="linear")

    assert value(f, tensor([[[0.0, 1, 2]]])).tolist() == [[[0, 1, 2]]]


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic", "area"])
@pytest.mark.parametrize("scales", [(1.2, 1.1), (1.2, 1.7), (2.1, 2.1), (0.7, 1.1)])
def test_a_resize_by_a_scale_that_is_not_the_ratio_of_the_sizes(mode, scales):
    def f(x):
        # At the same size, PyTorch's cubic backward pass copies, though its forward pass does not.
        x = x.detach() if (mode, scales) == ("bicubic", (1.2, 1.1)) else x
        return functional.interpolate(x, None, scales, mode)

    check(f, torch.randn(1, 2, 3, 4))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, BF16, F16])
@pytest.mark.parametrize("fill", ["lowest", -1e9, -1e3])
def test_a_mask_that_hides_a_whole_row_with_a_finite_number(dtype, fill, device):
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 1, 2, 4, 8).to(dtype)
    mask = torch.full(
        [4, 4], torch.finfo(dtype).min if fill == "lowest" else fill, dtype=torch.float64
    )
    mask = mask.triu().to(dtype)
    args = q, k, v, mask
    attention = functional.scaled_dot_product_attention
    # PyTorch rounds each score to the precision that the mask leaves.
    tolerance = {torch.float64: 1e-6, torch.float32: 1e-4}.get(dtype, 2e-2)
    found = value(attention, *args, device=device)
    torch.testing.assert_close(found, attention(*args), rtol=0, atol=tolerance)


def test_a_negative_float_wraps_into_a_byte():
    check(lambda x: x.to(torch.uint8), tensor([-1.0, 3.5, 257]))


@pytest.mark.parametrize("order", [0, 0.5, -1, -math.inf])
def test_norms_of_low_order_with_zeros(order):
    check(lambda x: x.norm(order, 1), tensor([[0.0, 4, -1], [0, 0, 0], [1, -2, 3]]).double())


@pytest.mark.parametrize(
    "error", [lambda x, y: (x - y).abs(), lambda x, y: functional.l1_loss(x, y, reduction="none")]
)
def test_a_missing_target_may_be_masked_after_abs(error):
    def f(x, target):
        return torch.where(target.isnan(), 0, error(x, target)).sum()

    check(f, tensor([1.0, 2]), tensor([math.nan, 0]))


def test_clamp_between_bounds_that_meet_cross_or_are_nan():
    check(torch.clamp, *torch.cartesian_prod(*[tensor([0.0, 1, 2])] * 3).T)
    check(lambda x, low: x.clamp(low).detach(), torch.ones(2), tensor([math.nan, 2]))
    check(lambda x: x.clamp(0, math.nan).detach(), torch.ones(2))


def test_the_unused_side_of_an_activation_may_overflow():
    check(lambda x: functional.softplus(x, -1), tensor([-1000.0, 1000]))
    check(functional.prelu, tensor([math.inf, -1]), tensor([0.5]))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, F16, BF16])
@pytest.mark.parametrize(
    "fn",
    [
        torch.asinh,
        torch.acosh,
        torch.atanh,
        torch.erfc,
        torch.logit,
        lambda x: x.logit(0.0),
        lambda x: x.logit(0.125),
        lambda x: x.hypot(x[:, None]),
    ],
)
def test_special_functions_agree_at_their_edges(fn, dtype, device):
    edges = [0, -0.0, 1, -1, 0.3, 2, 1e-30, 6e4, -1e30, math.inf, -math.inf, math.nan]
    x = tensor(edges, dtype=dtype)
    torch.testing.assert_close(
        value(fn, x, device=device).cpu(), fn(x.double()).to(dtype), equal_nan=True
    )


@pytest.mark.parametrize("epsilon", [1e-6, 1e-12])
def test_logit_rounds_its_upper_bound_as_pytorch_does(epsilon, device):
    x = tensor([0, 0.5, 1])
    torch.testing.assert_close(
        value(lambda x: x.logit(epsilon), x, device=device).cpu(), x.logit(epsilon)
    )
