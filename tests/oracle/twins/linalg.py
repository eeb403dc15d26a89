import torch
from torch import Tensor, linalg

from twins import Twin


def dominant(a: Tensor) -> Tensor:
    rows, columns = a.shape[-2:]
    return a / 4 + torch.eye(rows, columns, dtype=a.dtype) * (2 + torch.arange(columns))


def symmetric(a: Tensor) -> Tensor:
    return dominant((a + a.mT) / 2)


def shuffled(a: Tensor) -> Tensor:
    return dominant(a).flip(-2)


def signs(vectors: Tensor) -> Tensor:
    """PyTorch leaves them open. No two large elements of a vector here are near each other."""
    return vectors.gather(-2, vectors.abs().argmax(-2, keepdim=True)).sign()


def eigh(a: Tensor) -> list[Tensor]:
    values, vectors = linalg.eigh(symmetric(a))
    return [values, vectors * signs(vectors)]


def svd(a: Tensor) -> list[Tensor]:
    u, values, vt = linalg.svd(dominant(a), full_matrices=False)
    return [u * signs(u), values, vt * signs(u).mT]


def lu_solve(a: Tensor, b: Tensor) -> list[Tensor]:
    factors = linalg.lu_factor(shuffled(a))
    return [linalg.lu_solve(*factors, b, adjoint=adjoint) for adjoint in (False, True)]


def cholesky_solve(a: Tensor, b: Tensor) -> list[Tensor]:
    """Without tril, PyTorch has a gradient by the triangle that it does not read."""
    return [torch.cholesky_solve(b[:, None], dominant(a).tril())[:, 0]]


def of_nothing(a: Tensor, b: Tensor) -> list[Tensor]:
    return [
        linalg.cholesky(a),
        linalg.det(a),
        linalg.solve(a, b),
        linalg.qr(b).R,
        linalg.svdvals(b),
        linalg.eigvalsh(a),
    ]


TWINS: dict[str, Twin] = {
    "cholesky": lambda a: [linalg.cholesky(symmetric(a))],
    "cholesky_ex": lambda a: list(linalg.cholesky_ex(symmetric(a))),
    "cholesky_solve": cholesky_solve,
    "triangular_solve": lambda a, b: [linalg.solve_triangular(dominant(a).tril(), b, upper=False)],
    "triangular_solve_shared": lambda a, b: [
        linalg.solve_triangular(a.triu(1), b, upper=True, unitriangular=True)
    ],
    "lu_factor_wide": lambda a: list(linalg.lu_factor_ex(shuffled(a))),
    "lu_unpack_tall": lambda a: list(linalg.lu(shuffled(a))),
    "lu_solve": lu_solve,
    "solve": lambda a, b: [linalg.solve(shuffled(a), b)],
    "inv": lambda a: [linalg.inv(shuffled(a))],
    "det": lambda a: [linalg.det(shuffled(a))],
    "slogdet": lambda a: list(linalg.slogdet(shuffled(a))),
    "qr_tall": lambda a: list(linalg.qr(dominant(a))),
    "qr_wide": lambda a: list(linalg.qr(dominant(a), "complete")),
    "householder_product": lambda a, tau: [linalg.householder_product(a, tau)],
    "eigh": eigh,
    "svd_tall": svd,
    "svd_wide": svd,
    "spectra": lambda a: [linalg.eigvalsh(symmetric(a)), linalg.svdvals(shuffled(a))],
    "pinv": lambda a: [linalg.pinv(dominant(a)), linalg.matrix_rank(dominant(a).detach())],
    "lstsq": lambda a, b: [linalg.lstsq(dominant(a), b[:, None], driver="gels").solution[:, 0]],
    "matrix_power": lambda a: [linalg.matrix_power(dominant(a), -3)],
    "matrix_exp": lambda a: [linalg.matrix_exp(a)],
    "linalg_of_nothing": of_nothing,
}
