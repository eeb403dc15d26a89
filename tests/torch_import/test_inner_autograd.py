"""torch.autograd.grad, backward() and hooks inside an imported function, against eager PyTorch."""

import pytest
import torch
from comparison import as_list, assert_same, check
from torch import nn, tensor
from torch.autograd import Function, grad
from torch.nn import functional

import plait
from plait._torch.ir.trees import tensors_in


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


def slope(y, x):
    return grad(y, x, torch.ones_like(y), create_graph=True)[0]


def network(inputs=2):
    return nn.Sequential(nn.Linear(inputs, 5), nn.Tanh(), nn.Linear(5, 1)).double()


def test_a_gradient_of_a_gradient(device):
    def f(w, x):
        x.requires_grad_()
        return slope((w * x) ** 2, x).sum()

    w, x = tensor([1.0, 2]), torch.ones(2)
    assert plait.from_torch(f, w, x).grad(["w"]).compile(device)(w, x).tolist() == [4, 8]


def third_order(w, x):
    return slope(slope(slope((w * x).sin(), x), x), x)


def without_a_graph(w, x):
    return grad((w * x).sin().sum(), x)[0] * x


def of_several(w, x):
    y = (w * x).tanh()
    return grad([y, y.sum() * x[0], y], [w, x, w], [x.cos(), None, w], create_graph=True)


def by_intermediates(w, x):
    h = (w * x).sin()
    k = h.exp() * x
    return grad((k * h).sum(), [k, x, h], create_graph=True)


def by_itself(w, x):
    return grad(x, x, w, create_graph=True)


def with_an_unused_input(w, x):
    y = (x.square() * w.detach()).sum()
    assert grad(y, [w, x], allow_unused=True, retain_graph=True)[0] is None
    return grad(y, [w, x], materialize_grads=True, create_graph=True)


def batched(w, x):
    y, unused = (w * x).sin(), w * 2
    rows = torch.stack([w, x])
    found = grad(y, [x, unused], rows, create_graph=True, is_grads_batched=True, allow_unused=True)
    assert found[1] is None
    return found[0]


def under_vmap(w, x):
    y = (w * x).sin()
    return torch.vmap(lambda v: grad(y, x, v, create_graph=True))(torch.eye(3).double())


def by_a_constant(w, x):
    t = torch.linspace(0, 1, 3, dtype=torch.float64, requires_grad=True)
    with torch.no_grad():
        fixed = t.cos()
    return slope(slope((w * t).sin() * fixed + t**3, t), t)


def by_a_detached_view(w, x):
    t = x.detach()[1:].requires_grad_()
    return slope((t * w[1:]).exp() * x[1:], t)


def by_a_variable(w, x):
    t = torch.autograd.Variable(x * w, requires_grad=True)
    return slope((t * w).sin(), t)


class Implicit(Function):
    @staticmethod
    def forward(context, x):
        with torch.enable_grad():
            context.x = x.detach().requires_grad_()
            context.y = context.x.sin() * context.x
        return context.y.detach()

    @staticmethod
    def backward(context, dy):
        return grad(context.y, context.x, dy)


def inside_a_function(w, x):
    return Implicit.apply(w * x)


def by_a_cast_that_changes_nothing(w, x):
    same = x.double()
    return slope((same * w).sin() * x, same)


def after_writes(w, x):
    h = w * x
    h[1:].mul_(3)
    y = h.sin()
    y += h
    return grad(y.sum(), [h, x], create_graph=True)


def with_several_results(w, x):
    values, order = (w * x).sort()
    first, rest = values.split([1, 2])
    return slope(first * rest.sin() * x[order][1:], rest), slope(first.exp(), x)


def of_a_spelled_out_gelu(w, x):
    cube = torch.pow(x, 3)
    y = 0.5 * x * (1 + torch.tanh((2 / torch.pi) ** 0.5 * (x + 0.044715 * cube)))
    return slope(y, cube)


def in_an_inner_loop(w, x):
    for _ in range(3):
        w = w - 0.1 * slope((w * x).sin().square().sum(), w)
    return w


def in_no_grad(w, x):
    with torch.no_grad(), torch.enable_grad():
        t = x.detach().requires_grad_()
        return slope((t * w).sin(), t)


class Cube(Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(context, dy):
        return 5 * context.saved_tensors[0] ** 2 * dy


def through_a_function(w, x):
    t = torch.ones(3, dtype=torch.float64, requires_grad=True)
    return slope(Cube.apply(w * x), x), slope(Cube.apply(t), t)


def with_a_hook(w, x):
    h = w * x
    h.register_hook(lambda g: g.clamp(-0.5, 0.5) * x.detach())
    return h.sin() * h


def through_a_hook(w, x):
    h = w * x
    h.register_hook(lambda g: g * 3)
    return slope(h.sin(), h), slope(h.sin(), x)


def check_with_flags(fn, *args):
    check(fn, *(x.requires_grad_() for x in args))


@pytest.mark.parametrize(
    "fn",
    [
        *(third_order, without_a_graph, of_several, by_intermediates, by_itself, batched),
        *(with_an_unused_input, under_vmap, by_a_constant, by_a_detached_view, after_writes),
        *(by_a_cast_that_changes_nothing, with_several_results, of_a_spelled_out_gelu),
        *(by_a_variable, inside_a_function),
        *(in_an_inner_loop, in_no_grad, through_a_function, with_a_hook, through_a_hook),
    ],
)
def test_values_and_gradients(fn):
    check_with_flags(fn, randn(3), randn(3))


def burgers(model, points):
    x, t = (column.clone().requires_grad_() for column in points.split(1, -1))
    u = model(torch.cat([x, t], -1))
    u_x = slope(u, x)
    return (slope(u, t) + u * u_x - 0.1 * slope(u_x, x)).square().sum()


def penalty(model, points):
    between = (0.3 * points + 0.7 * points.flip(-1)).requires_grad_(True)
    return (slope(model(between), between).norm(dim=-1) - 1).square().sum()


def forces(model, points):
    points.requires_grad_(True)
    energy = model(points.square()).sum()
    return energy + grad([energy], [points], create_graph=True)[0].square().sum()


def eager_gradients(fn, model, points):
    loss = fn(model, points.clone())
    return grad(loss, list(model.parameters()), materialize_grads=True)


@pytest.mark.parametrize("fn", [burgers, penalty, forces])
def test_later_transforms(fn, device):
    model, points = network().to(device), randn(3, 4, 2).to(device)
    graph = plait.from_torch(fn, model, points[0])
    each = [eager_gradients(fn, model, x) for x in points]
    program = graph.grad().vmap(3, ["points"]).compile(device)
    assert_same(as_list(program(model, points)), [torch.stack(x) for x in zip(*each, strict=True)])

    named = plait.from_torch(fn, model, points[0], dims={"points": {0: plait.Dim("n")}})
    program = named.grad().compile(device)
    for x in (points[0, :1], points.flatten(0, 1)):
        assert_same(as_list(program(model, x)), eager_gradients(fn, model, x))


@pytest.mark.parametrize("fn", [burgers, penalty, forces])
def test_a_later_autocast_reaches_the_inner_backward_pass(fn):
    model, points = network().float(), torch.randn(4, 2)
    graph = plait.from_torch(fn, model, points).autocast("bf16")
    products = [line for line in str(graph).splitlines() if "dot_general" in line]
    assert products and all("bf16" in line for line in products)
    ours = as_list(graph.grad().compile("reference")(model, points))
    theirs = eager_gradients(fn, model, points)
    ours, theirs = (torch.cat([x.flatten() for x in each]) for each in (ours, theirs))
    assert (ours - theirs).norm() < 2e-2 * theirs.norm()


def test_a_gradient_sees_the_dropout_of_its_forward_pass(device):
    def f(x):
        y = functional.dropout(x.requires_grad_(), 0.5)
        z = torch.vmap(lambda row: functional.dropout(row, 0.5), randomness="different")(x)
        rows = grad(y, x, torch.ones(2, 4, 16, device=x.device), is_grads_batched=True)[0]
        return y, slope(y, x), rows[1], z, slope(z, x)

    x = torch.ones(4, 16, device=device)
    y, dy, row, z, dz = plait.from_torch(f, x).compile(device)(x, plait.make_key(0))
    assert set(y.unique().tolist()) == {0, 2} and not torch.equal(y, z)
    assert_same([dy, row, dz], [y, y, z])


def test_attention_without_dropout_takes_no_key():
    def f(x):
        return slope(functional.scaled_dot_product_attention(x.requires_grad_(), x, x), x)

    assert list(plait.from_torch(f, randn(1, 2, 3, 4)).inputs) == ["x"]


def saliency(model, x):
    model.zero_grad()
    hidden = model[0](x.requires_grad_())
    hidden.retain_grad()
    model[2](hidden.tanh()).sum().backward()
    return x.grad, hidden.grad, [p.grad for p in model.parameters()]


def accumulated(model, x):
    model.zero_grad()
    model(x).sum().backward()
    first = model[0].weight.grad
    torch.autograd.backward([model(2 * x)], [x[:, :1]], inputs=[model[0].weight])
    return first, model[0].bias.grad


def attack(model, x):
    x = x.clone().requires_grad_()
    for _ in range(3):
        if x.grad is not None:
            x.grad.zero_()
        model(x).square().sum().backward(inputs=[x])
        with torch.no_grad():
            x += 0.5 * x.grad
    return x.detach()


def frozen_in_between(model, x):
    model.zero_grad()
    y = model(x)
    model.requires_grad_(False)
    z = model(2 * x)
    model.requires_grad_(True)
    (y * z * model(3 * x)).sum().backward()
    return [p.grad for p in model.parameters()]


@pytest.mark.parametrize("fn", [saliency, accumulated, attack, frozen_in_between])
def test_backward(fn, device):
    model, x = network().to(device), randn(4, 2).to(device)
    model(x).sum().backward()
    ours = plait.from_torch(fn, model, x).compile(device)(model, x)
    assert_same(as_list(ours), tensors_in(fn(model, x)))


def test_a_step_of_sgd_reaches_the_module():
    def step(model, x):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        optimizer.zero_grad()
        loss = model(x).square().sum()
        loss.backward()
        optimizer.step()
        return loss.detach()

    ours, theirs, x = network(), network(), randn(4, 2)
    theirs.load_state_dict(ours.state_dict())
    program = plait.from_torch(step, ours, x).compile("reference")
    for _ in range(2):
        assert_same([program(ours, x)[0]], [step(theirs, x)])
    assert_same(list(ours.parameters()), list(theirs.parameters()))


def test_a_gradient_from_before_the_call_is_refused():
    def f(x):
        x.square().sum().backward()
        return x.grad

    x = randn(3).requires_grad_()
    f(x)
    with pytest.raises(plait.Error, match="from before the call"):
        plait.from_torch(f, x)


def by_the_middle_of_a_derivative(x):
    h = x.sin()
    return slope(slope(h.exp(), x), h)


def by_a_tensor_from_outside(x):
    return torch.func.grad(lambda y: slope(y * x, x).sum())(x.sin())


def hooked(hook, is_used=False):
    def f(x):
        h = x * 2
        y = h.sin() if is_used else x
        h.register_hook(hook)
        return h * y

    return f


def with_a_late_variable(x):
    for scale in (2, 3):
        x = x.sin()
        x.register_hook(lambda g: g * scale)  # noqa: B023
    return x


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: grad(x.detach().sum(), x), "output 0 does not require grad"),
        (lambda x: grad(x.sum(), x.detach()), "input 0 of autograd.grad does not require"),
        (lambda x: grad(x.sum(), x * 2), "allow_unused"),
        (lambda x: grad(x * 2, x), "no scalar"),
        (lambda x: grad(x * 2, x, x[:1]), "shape"),
        (lambda x: (x.sum().backward(), x * 2), "leaves none behind"),
        (lambda x: x if x.grad is None else x - x.grad, "without a backward"),
        (by_the_middle_of_a_derivative, "earlier derivative"),
        (lambda x: ((h := x * 2).retain_grad(), grad(h.sum(), x)), "after retain_grad"),
        (by_a_tensor_from_outside, "from outside"),
        (lambda x: x.register_hook(torch.neg), "first use"),
        (hooked(torch.neg, is_used=True), "first use"),
        (hooked([].append), "returns no tensor"),
        (with_a_late_variable, "changes after"),
        (lambda x: (x * 2).register_hook(torch.neg).remove(), "removing"),
    ],
)
def test_what_is_refused(fn, message):
    with pytest.raises(plait.Error, match=message):
        plait.from_torch(fn, randn(3).requires_grad_())
