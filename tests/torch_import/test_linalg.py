"""Linear algebra beyond the samples of op_samples.py: failures, and derivatives that nest."""

import pytest
import torch
from comparison import as_list, assert_same, check
from torch import linalg

import plait

SINGULAR = torch.tensor([[1.0, 2], [2, 4]])


def positive_definite(*shape):
    torch.manual_seed(0)
    a = torch.randn(*shape, shape[-1], dtype=torch.float64)
    return a @ a.mT + torch.eye(shape[-1])


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda a: linalg.cholesky(a), "positive"),
        (lambda a: linalg.inv(a), "singular"),
        (lambda a: linalg.solve(a, a[0]), "singular"),
        (lambda a: linalg.lu_factor(a), "singular"),
        (lambda a: linalg.lstsq(a.repeat(2, 1), a.flatten(), 1e-5, driver="gelsd"), "rank"),
    ],
)
def test_a_singular_matrix_is_an_error_of_the_run_with_its_line(fn, message, device):
    program = plait.from_torch(fn, SINGULAR).compile(device)
    regular = (SINGULAR + torch.eye(2)).to(device)
    with pytest.raises(plait.Error, match=rf"(?s)test_linalg\.py:\d+.*{message}"):
        program(SINGULAR.to(device))
    assert all(x.isfinite().all() for x in as_list(program(regular)))


def log_likelihood(a):
    return torch.distributions.MultivariateNormal(a[0] * 0, (a + a.mT) / 2).log_prob(a[1])


FUNCTIONS = [
    log_likelihood,
    lambda a: linalg.solve(a, a[0].sin()).square().sum(),
    lambda a: linalg.slogdet(a)[1] + linalg.det(a),
    lambda a: linalg.eigvalsh(a + a.mT).log().sum(),
    lambda a: linalg.svdvals(a[1:]).sqrt().sum(),
    lambda a: linalg.qr(a[:, 1:])[1].square().sum(0).prod(),
    lambda a: linalg.matrix_exp(a / 9).trace(),
]


@pytest.mark.parametrize("fn", FUNCTIONS)
def test_a_hessian_for_each_matrix_of_a_batch(fn, device):
    batch = positive_definite(3, 4)
    expected = torch.stack([torch.autograd.functional.hessian(fn, a) for a in batch])
    program = plait.from_torch(torch.func.hessian(fn), batch[0]).vmap(3).compile(device)
    torch.testing.assert_close(program(batch.to(device)).cpu(), expected)


@pytest.mark.parametrize("size", [1, 33, 130])
def test_solves_of_odd_sizes(size, device):
    def solves(a, b):
        factor = linalg.cholesky(a)
        return torch.cholesky_solve(b, factor), linalg.solve(a, b), linalg.slogdet(a)[1]

    check(solves, positive_definite(2, size), torch.randn(size, 5).double(), device=device)


def test_the_rank_decides_a_least_squares_solution(device):
    a, b = SINGULAR.repeat(2, 1).double(), torch.arange(4).double()
    program = plait.from_torch(lambda a, b: linalg.lstsq(a, b, driver="gelsy")[0], a, b)
    assert_same([program.compile(device)(a, b)], [linalg.pinv(a) @ b])
