"""Draws from torch.distributions, against SciPy's distributions and the exact moments."""

import pytest
import torch
from comparison import check
from scipy import stats
from torch import distributions

import plait

COUNT = 40000


@pytest.fixture(autouse=True)
def validating(monkeypatch):
    monkeypatch.setattr(distributions.Distribution, "_validate_args", True)


def draws(make, parameter, device):
    parameter = torch.tensor(parameter, dtype=torch.float64)
    graph = plait.from_torch(lambda p: make(p).sample([COUNT]), parameter)
    return graph.compile(device)(parameter, plait.make_key(0)).numpy()


@pytest.mark.parametrize("shape", [0.02, 0.7, 1, 9, 1e5])
@pytest.mark.parametrize(
    ("make", "exact"),
    [
        (lambda a: distributions.Gamma(a, 2), lambda a: stats.gamma(a, scale=0.5)),
        (lambda a: distributions.Beta(a, a * 0 + 3), lambda a: stats.beta(a, 3)),
        (lambda a: distributions.StudentT(a + 1), lambda a: stats.t(a + 1)),
    ],
)
def test_continuous_draws(make, exact, shape, device):
    assert stats.kstest(draws(make, shape, device), exact(shape).cdf).pvalue > 1e-3


@pytest.mark.parametrize("rate", [0, 0.01, 3, 9.99, 10, 47, 1e7])
def test_poisson_draws(rate, device):
    found = draws(distributions.Poisson, rate, device)
    gaps = stats.ecdf(found).cdf.evaluate(found) - stats.poisson(rate).cdf(found)
    assert abs(gaps).max() < 2 / COUNT**0.5  # Kolmogorov's bound, at a level of 1e-3


def test_reparametrised_draws_have_the_derivatives_of_the_moments(device):
    def moments(a):
        gamma = distributions.Gamma(a[0], 1).rsample([COUNT])
        return gamma.square().mean() + distributions.Dirichlet(a).rsample([COUNT])[:, 0].mean()

    def exact(a):
        return a[0] * (a[0] + 1) + a[0] / a.sum()

    a = torch.tensor([1.5, 0.6], dtype=torch.float64)

    def derivatives(a):
        (slope,) = torch.autograd.grad(moments(a.requires_grad_()), a, create_graph=True)
        return slope, torch.autograd.grad(slope[0], a)[0]

    slope, curvature = plait.from_torch(derivatives, a).compile(device)(a, plait.make_key(0))[:2]
    torch.testing.assert_close(slope, torch.func.grad(exact)(a), rtol=0.03, atol=0)
    torch.testing.assert_close(curvature, torch.func.hessian(exact)(a)[0], rtol=0.03, atol=0.01)


@pytest.mark.parametrize("kind", ["covariance_matrix", "precision_matrix"])
def test_a_multivariate_normal_validates_its_matrix_in_the_run(kind):
    def normal(a):
        return distributions.MultivariateNormal(a[0], **{kind: a})

    torch.manual_seed(0)
    root = torch.randn(3, 3, dtype=torch.float64)
    check(lambda r: (normal(r @ r.T).log_prob(r), normal(r @ r.T).entropy()), root)
    program = plait.from_torch(lambda a: normal(a).entropy(), root).compile("reference")
    with pytest.raises(plait.Error, match="outside of what its distribution allows"):
        program(root @ root.T + root.triu(1) / 100)


def test_a_gaussian_process_on_any_number_of_points(device):
    def likelihood(x):
        kernel = (x @ x.T / 9).exp() + torch.eye(x.shape[0])
        return distributions.MultivariateNormal(x[:, 0], kernel).log_prob(x[:, 1])

    torch.manual_seed(0)
    dims = {"x": {0: plait.Dim("n", min=1, max=40)}}
    program = plait.from_torch(likelihood, torch.randn(5, 3), dims=dims).grad().compile(device)
    for count in (1, 7, 33):
        x = torch.randn(count, 3)
        torch.testing.assert_close(program(x), torch.func.grad(likelihood)(x), rtol=1e-4, atol=1e-4)
