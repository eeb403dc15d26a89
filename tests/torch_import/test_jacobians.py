"""torch.func and torch.autograd.functional inside an imported function, against eager PyTorch."""

import pytest
import torch
from comparison import as_list, assert_same, check
from torch import func, nn, tensor
from torch.autograd import functional

import plait


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


def test_the_derivatives_of_a_cube(device):
    def f(x):
        def cube(x):
            return x**3

        matrices = func.jacrev(cube), func.jacfwd(cube), func.hessian(lambda x: cube(x).sum())
        along = func.jvp(cube, (x,), (x,))[1], func.vjp(cube, x)[1](x)[0]
        return torch.stack([*(matrix(x).diagonal() for matrix in matrices), *along])

    x = tensor([1.0, 2])
    found = plait.from_torch(f, x).compile(device)(x)
    assert found.tolist() == [[3, 12], [3, 12], [6, 12], [3, 24], [3, 24]]


def field(w, x):
    return (w @ x).sin() * x.sum()


def energy(w, x):
    return field(w, x).square().sum()


def pair(w, x):
    return field(w, x), w.exp()


def with_aux(w, x):
    return field(w, x), {"twice": 2 * x}


def quietly(fn):
    return lambda w, x: (torch.no_grad()(fn)(w, x), x.sin())


def pulled_twice(w, x):
    y, pull = func.vjp(field, w, x)
    return pull(y), pull(y.cos())


def with_trees(w, x):
    def f(tree):
        return {"y": field(tree["w"], tree["x"]), "fixed": x.cos()}

    tree = {"w": w, "x": x, "unused": x}
    return func.jacrev(f)(tree), func.jvp(f, (tree,), (tree,))


def with_flags(w, x):
    y, pull = func.vjp(torch.sin, x.detach())
    z, tangent = func.jvp(lambda t: t * w, (x.detach(),), (x.detach(),))
    assert not y.requires_grad and not pull(y)[0].requires_grad
    return z, tangent, pull(x)


def nested_with_a_shared_variable(w, x):
    def inner(a):
        return a * func.jvp(lambda b: a * b.sin(), (a,), (torch.ones_like(a),))[1]

    return func.jvp(inner, (x,), (w[0],))


CASES = {
    "jvp": lambda w, x: func.jvp(field, (w, x), (w.cos(), x)),
    "jvp with aux": lambda w, x: func.jvp(with_aux, (w, x), (w, x), has_aux=True),
    "jvp of a constant": lambda w, x: func.jvp(
        lambda t: (t * x).sin(), (torch.ones(3).double(),), (x,)
    ),
    "jvp with detach": lambda w, x: func.jvp(lambda t: t * t.detach(), (x,), (w[0],)),
    "jvp of grad": lambda w, x: func.jvp(func.grad(energy), (w, x), (w, x)),
    "vjp": pulled_twice,
    "jacrev": func.jacrev(pair, (0, 1)),
    "jacrev in chunks": func.jacrev(with_aux, 1, has_aux=True, chunk_size=1),
    "jacfwd": func.jacfwd(pair, (0, 1)),
    "jacfwd with aux": func.jacfwd(with_aux, 1, has_aux=True),
    "hessian": func.hessian(energy, (0, 1)),
    "third order": func.jacrev(func.jacfwd(func.jacrev(energy, 1), 1), 1),
    "forward twice": func.jacfwd(func.jacfwd(field, 1), 1),
    "under vmap": lambda w, x: func.vmap(func.hessian(energy, 1), (None, 0))(w, w * x),
    "under grad": func.grad(lambda w, x: func.jacfwd(field, 1)(w, x).square().sum()),
    "under no_grad": quietly(func.hessian(energy, 1)),
    "trees": with_trees,
    "flags": with_flags,
    "shared variable": nested_with_a_shared_variable,
}
for create_graph in (False, True):
    options = {"create_graph": create_graph}
    CASES |= {
        f"functional.{name}, {create_graph}": fn
        for name, fn in {
            "vjp": lambda w, x, o=options: functional.vjp(field, (w, x), x[:2], **o),
            "jvp": lambda w, x, o=options: functional.jvp(field, (w, x), (w, x), **o),
            "jacobian": lambda w, x, o=options: functional.jacobian(pair, (w, x), **o),
            "vectorized": lambda w, x, o=options: functional.jacobian(
                pair, (w, x), vectorize=True, **o
            ),
            "hessian": lambda w, x, o=options: functional.hessian(lambda t: energy(w, t), x, **o),
            "hvp": lambda w, x, o=options: functional.hvp(energy, (w, x), (w, x), **o),
            "vhp": lambda w, x, o=options: functional.vhp(energy, (w, x), (w, x), **o),
        }.items()
    }
CASES["functional, forward"] = lambda w, x: functional.jacobian(
    pair, (w, x), vectorize=True, strategy="forward-mode"
)
CASES["functional, forward over reverse"] = lambda w, x: functional.hessian(
    energy, (w, x), vectorize=True, outer_jacobian_strategy="forward-mode"
)


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    check(CASES[name], randn(2, 3), randn(3))


def test_linearize():
    def f(w, x):
        y, push = func.linearize(field, w, x)
        return y, push(w, x), push(w.cos(), x)

    w, x = randn(2, 3), randn(3)
    assert_same(as_list(plait.from_torch(f, w, x).compile("reference")(w, x)), f(w, x))


def test_a_gradient_sees_the_dropout_inside_a_vmap():
    def f(x):
        def pulled(row):
            return func.vjp(nn.functional.dropout, row)[1](row)[0]

        y = func.vmap(pulled, randomness="different")(x.requires_grad_())
        return y, torch.autograd.grad(y.sum(), x)

    x = torch.ones(3, 32)
    y, gradient = plait.from_torch(f, x).compile("reference")(x, plait.make_key(0))
    assert torch.equal(y, gradient) and len(y.unique(dim=0)) == 3


def tangent_kernel(model, points):
    def run(parameters, x):
        return func.functional_call(model, parameters, x).sum()

    rows = func.vmap(func.jacrev(run), (None, 0))(dict(model.named_parameters()), points)
    return sum(row.square().sum() for row in rows.values())


def laplacian(model, points):
    hessians = func.vmap(func.hessian(lambda x: model(x).sum()))(points)
    return hessians.diagonal(dim1=1, dim2=2).sum(1).square().sum()


def whole_jacobians(model, points):
    return (func.jacrev(model)(points) * func.jacfwd(model)(points)).sum()


@pytest.mark.parametrize("fn", [tangent_kernel, laplacian, whole_jacobians])
def test_later_transforms(fn, device):
    model = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1)).double().to(device)
    points = randn(2, 3, 2).to(device)

    def eager(x):
        return torch.autograd.grad(fn(model, x), list(model.parameters()), materialize_grads=True)

    graph = plait.from_torch(fn, model, points[0]).grad().vmap(2, ["points"])
    expected = [torch.stack(x) for x in zip(*map(eager, points), strict=True)]
    assert_same(as_list(graph.compile(device)(model, points)), expected)

    named = plait.from_torch(fn, model, points[0], dims={"points": {0: plait.Dim("n")}})
    program = named.grad().compile(device)
    for x in (points[0, :1], points.flatten(0, 1)):
        assert_same(as_list(program(model, x)), eager(x))


def hooked(x):
    y = x * 2
    y.register_hook(torch.neg)
    return y


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: func.jvp(torch.no_grad()(torch.sin), (x,), (x,)), "no_grad"),
        (lambda x: func.jvp(func.vmap(torch.no_grad()(torch.sin)), (x,), (x,)), "no_grad"),
        (lambda x: func.jvp(hooked, (x,), (x,)), "hook"),
        (lambda x: func.jvp(torch.sin, (x,), (x[:1],)), "same structure and shapes"),
        (lambda x: func.jvp(torch.ones_like, (x,), (x,), strict=True), "strict"),
        (lambda x: func.vjp(torch.sin, x.long()), "tensors of floats"),
        (lambda x: func.vjp(torch.sin_, x), "Write into a clone"),
    ],
)
def test_what_is_refused(fn, message):
    with pytest.raises(plait.Error, match=message):
        plait.from_torch(fn, randn(3))
