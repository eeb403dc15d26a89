"""A branch on a tensor's value that only raises is an assertion of the run."""

import pytest
import torch
from comparison import check
from torch import distributions

import plait

X = torch.tensor([0.25, 0.5], dtype=torch.float64)


@pytest.fixture(autouse=True)
def default_validation(monkeypatch):
    """Dynamo turns it off for the whole process."""
    monkeypatch.setattr(distributions.Distribution, "_validate_args", True)


def if_any(x):
    if (x < 0).any():
        raise ValueError(f"x of {x.shape} is negative")
    return x.sqrt()


def unless_all(x):
    if not (x >= 0).all():
        message = "x is negative"
        raise ValueError(message)
    return x.sqrt()


def either(x):
    if x.isnan().any() or x.min() < 0:
        raise ValueError("x is negative")
    return x.sqrt()


def otherwise(x):
    if x.min() >= 0:
        return x.sqrt()
    raise ValueError("x is negative")


def by_item(x):
    if x.min().item() < 0:
        raise ValueError("x is negative")
    return x.sqrt()


@pytest.mark.parametrize("fn", [if_any, unless_all, either, otherwise, by_item])
def test_a_branch_that_raises_fails_the_run(fn):
    check(fn, X)
    with pytest.raises(plait.Error, match=r"(?s)test_value_checks.py.* is negative"):
        plait.from_torch(fn, X).compile("reference")(-X)


def both(x):
    if x.min() < 0 and x.max() > 1:
        raise ValueError
    return x


def sometimes(x, is_strict=False):
    if x.min() < 0:
        if is_strict:
            raise ValueError
        return -x
    return x


@pytest.mark.parametrize("fn", [both, sometimes])
def test_a_branch_that_may_go_on_is_refused(fn):
    with pytest.raises(plait.Error, match="branches on a tensor's value"):
        plait.from_torch(fn, X)


def test_a_distribution_validates_in_the_run():
    def log_prob(mean, scale):
        return distributions.Normal(mean, scale).log_prob(torch.tensor([0.0, 3.0])).sum()

    ones = torch.ones(2)
    program = plait.from_torch(log_prob, ones, ones).grad(["mean"]).compile("reference")
    assert program(ones, ones).tolist() == [-1, 2]
    with pytest.raises(plait.Error, match="outside of what its distribution allows"):
        program(ones, -ones)


@pytest.mark.parametrize(
    "name", ["Beta", "Cauchy", "Gamma", "Gumbel", "Laplace", "LogNormal", "StudentT", "Weibull"]
)
def test_log_probabilities(name):
    check(lambda a, b, x: getattr(distributions, name)(a, b).log_prob(x), X + 1, X * 3, X)


def test_discrete_distributions():
    def log_probs(p, k):
        makers = (distributions.Bernoulli, distributions.Categorical, distributions.Poisson)
        return [make(p).log_prob(k.to(p.dtype)) for make in makers]

    check(log_probs, X, torch.tensor([1, 0]))
