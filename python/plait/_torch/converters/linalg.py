"""torch.linalg, and its older names. Plait reads lower triangles, and solves from the left."""

from collections.abc import Callable

from plait._core import Tensor, ops, same_shape
from plait._torch.conventions import has_slope_in_unread_triangle
from plait._torch.converters.registry import Call, Unsupported, converts, overloads, pad_axis
from plait._torch.ir.nodes import Node, Special

_FACTORISATIONS = overloads("linalg_cholesky linalg_cholesky_ex cholesky?")


def _turned(a: Tensor, turns: bool = True) -> Tensor:
    return ops.swap_axes(a, -1, -2) if turns else a


def _from_side(left: bool, b: Tensor, solver: Callable[[Tensor], Tensor]) -> Tensor:
    """X A = B is A' X' = B', for which `solver` must take the transpose of A."""
    return _turned(solver(_turned(b, not left)), not left)


def _as_columns(a: Tensor, b: Tensor) -> Tensor:
    """PyTorch also takes a batch of vectors, if it has just the shape of one column of `a`."""
    return ops.unsqueeze(b, -1) if b.rank == 1 or same_shape(b.shape, a.shape[:-1]) else b


def _with_info(call: Call, result: Tensor) -> list[Tensor]:
    return [result, ops.zeros(list(call.types[1].shape), "i32")]


@converts("linalg_cholesky cholesky?")
def cholesky(_: Call, a: Tensor, upper: bool) -> Tensor:
    return _turned(ops.cholesky(_turned(a, upper)), upper)


@converts("linalg_cholesky_ex")
def cholesky_ex(call: Call, a: Tensor, upper: bool, check_errors: bool) -> list[Tensor]:
    if check_errors:
        return _with_info(call, cholesky(call, a, upper))
    factor, info = ops.cholesky_ex(_turned(a, upper))
    return [_turned(factor, upper), info]


def _solved(factor: Tensor, b: Tensor, source: Node, inverts: bool) -> Tensor:
    """By a lower factor, which was traced as `source`."""
    x = ops.cholesky_solve(factor, b)
    if (source.args[0] if source.op is Special.ITEM else source).op in _FACTORISATIONS:
        return x
    if not has_slope_in_unread_triangle(inverts):
        return x
    # PyTorch differentiates by the other triangle as if it had read it. A factorisation drops that.
    lower = ops.tril(factor)
    unread = ops.triu(ops.subtract(factor, ops.stop_gradient(factor)), 1)
    terms = (
        ops.matmul(p, ops.matmul(_turned(q), x)) for p, q in ((lower, unread), (unread, lower))
    )
    return ops.subtract(x, ops.cholesky_solve(factor, ops.add(*terms)))


@converts("cholesky_solve")
def cholesky_solve(call: Call, b: Tensor, factor: Tensor, upper: bool) -> Tensor:
    return _solved(_turned(factor, upper), b, call.operands[1], inverts=False)


@converts("cholesky_inverse")
def cholesky_inverse(call: Call, factor: Tensor, upper: bool) -> Tensor:
    places = ops.iota(factor.shape[-1])
    identity = ops.cast(ops.equal(ops.unsqueeze(places, 1), places), factor.dtype)
    return _solved(_turned(factor, upper), identity, call.operands[0], inverts=True)


@converts("linalg_solve_triangular")
def solve_triangular(
    _: Call, a: Tensor, b: Tensor, upper: bool, left: bool, unitriangular: bool
) -> Tensor:
    a = _turned(a, not left)
    return _from_side(left, b, lambda b: ops.triangular_solve(a, b, upper != left, unitriangular))


@converts("triangular_solve")
def triangular_solve(
    call: Call, b: Tensor, a: Tensor, upper: bool, turns: bool, unit: bool
) -> list[Tensor]:
    x = ops.triangular_solve(_turned(a, turns), b, upper == turns, unit)
    return [x, ops.broadcast_to(a, list(call.types[1].shape))]


@converts("linalg_solve")
def solve(call: Call, a: Tensor, b: Tensor, left: bool) -> Tensor:
    x = _from_side(left, _as_columns(a, b), lambda b: ops.solve(_turned(a, not left), b))
    return ops.reshape(x, call.shape)


@converts("linalg_solve_ex")
def solve_ex(call: Call, a: Tensor, b: Tensor, left: bool, check_errors: bool) -> list[Tensor]:
    if check_errors:
        return _with_info(call, solve(call, a, b, left))
    x, info = ops.solve_ex(_turned(a, not left), _turned(_as_columns(a, b), not left))
    return [ops.reshape(_turned(x, not left), call.shape), info]


@converts("linalg_inv inverse")
def inv(_: Call, a: Tensor) -> Tensor:
    return ops.inv(a)


@converts("linalg_inv_ex")
def inv_ex(call: Call, a: Tensor, check_errors: bool) -> list[Tensor]:
    return _with_info(call, ops.inv(a)) if check_errors else list(ops.inv_ex(a))


@converts("linalg_lu_factor_ex _lu_with_info")
def lu_factor_ex(_: Call, a: Tensor, pivot: bool, check_errors: bool) -> list[Tensor]:
    if not pivot:
        raise Unsupported("Plait's LU factorisation always pivots")
    factors, pivots, info = ops.lu_factor(a)
    if check_errors:
        factors = ops.check(factors, ops.equal(info, 0), "lu_factor: the matrix is singular.")
    return [factors, pivots, info]


@converts("linalg_lu_factor")
def lu_factor(call: Call, a: Tensor, pivot: bool) -> list[Tensor]:
    return lu_factor_ex(call, a, pivot, True)[:2]


@converts("linalg_lu")
def lu(call: Call, a: Tensor, pivot: bool) -> list[Tensor]:
    return list(ops.lu_unpack(*lu_factor_ex(call, a, pivot, False)[:2]))


@converts("lu_unpack")
def lu_unpack(
    call: Call, factors: Tensor, pivots: Tensor, with_data: bool, with_pivots: bool
) -> list[Tensor]:
    if not with_pivots:  # Then they may be anything.
        count = call.types[1].shape[-1] if with_data else 0
        pivots = ops.ones([*factors.shape[:-2], count], "i32")
    nothing = ops.zeros([0], call.dtype)
    if not with_data and not with_pivots:
        return [nothing] * 3
    order, lower, upper = ops.lu_unpack(factors, pivots)
    return [order if with_pivots else nothing, *([lower, upper] if with_data else [nothing] * 2)]


@converts("linalg_lu_solve")
def lu_solve(_: Call, lu: Tensor, pivots: Tensor, b: Tensor, left: bool, adjoint: bool) -> Tensor:
    return _from_side(left, b, lambda b: ops.lu_solve(lu, pivots, b, adjoint == left))


@converts("linalg_det")
def det(_: Call, a: Tensor) -> Tensor:
    return ops.det(a)


@converts("linalg_slogdet")
def slogdet(_: Call, a: Tensor) -> list[Tensor]:
    return list(ops.slogdet(a))


@converts("logdet")
def logdet(_: Call, a: Tensor) -> Tensor:
    sign, log_abs = ops.slogdet(a)
    return ops.where(ops.less(sign, 0), float("nan"), log_abs)


@converts("linalg_qr")
def qr(call: Call, a: Tensor, mode: str) -> list[Tensor]:
    q, r = ops.qr(a, mode == "complete")
    return [ops.zeros([0], call.dtype) if mode == "r" else q, r]


@converts("linalg_householder_product")
def householder_product(_: Call, reflectors: Tensor, tau: Tensor) -> Tensor:
    return ops.householder_product(reflectors, tau)


@converts("ormqr")
def ormqr(_: Call, a: Tensor, tau: Tensor, other: Tensor, left: bool, turns: bool) -> Tensor:
    count = tau.shape[-1]
    square = pad_axis(ops.slice(a, -1, 0, count), -1, 0, a.shape[-2] - count)
    q = _turned(ops.householder_product(square, tau), turns)
    return ops.matmul(q, other) if left else ops.matmul(other, q)


@converts("linalg_eigh")
def eigh(_: Call, a: Tensor, triangle: str) -> list[Tensor]:
    return list(ops.eigh(_turned(a, triangle.upper() == "U")))


@converts("linalg_eigvalsh")
def eigvalsh(call: Call, a: Tensor, triangle: str) -> Tensor:
    return eigh(call, a, triangle)[0]


@converts("linalg_svd")
def svd(_: Call, a: Tensor, full: bool, driver: str | None) -> list[Tensor]:
    return list(ops.svd(a, full))


@converts("linalg_svdvals")
def svdvals(_: Call, a: Tensor, driver: str | None) -> Tensor:
    return ops.svd(a)[1]


def _tolerance(value: Tensor | float | None) -> Tensor | None:
    return value if value is None or isinstance(value, Tensor) else ops.full([], value, "f64")


def _from_lower_triangle(a: Tensor) -> Tensor:
    """PyTorch differentiates by both triangles as if it had read them."""
    symmetric = ops.add(ops.tril(a), _turned(ops.tril(a, -1)))
    return ops.add(ops.stop_gradient(symmetric), ops.subtract(a, ops.stop_gradient(a)))


@converts("linalg_pinv.atol_rtol_tensor linalg_pinv.atol_rtol_float")
def pinv(
    _: Call, a: Tensor, atol: Tensor | float | None, rtol: Tensor | float | None, hermitian: bool
) -> Tensor:
    return ops.pinv(_from_lower_triangle(a) if hermitian else a, _tolerance(atol), _tolerance(rtol))


@converts("linalg_matrix_rank.atol_rtol_tensor linalg_matrix_rank.atol_rtol_float")
def matrix_rank(
    _: Call, a: Tensor, atol: Tensor | float | None, rtol: Tensor | float | None, hermitian: bool
) -> Tensor:
    a = _from_lower_triangle(a) if hermitian else a
    return ops.matrix_rank(a, _tolerance(atol), _tolerance(rtol))


@converts("linalg_matrix_rank linalg_matrix_rank.tol_tensor")
def matrix_rank_above(call: Call, a: Tensor, least: Tensor | float, hermitian: bool) -> Tensor:
    return matrix_rank(call, a, least, 0.0, hermitian)


@converts("linalg_lstsq")
def lstsq(
    call: Call, a: Tensor, b: Tensor, rcond: float | None, driver: str | None
) -> list[Tensor]:
    """The driver decides which results are empty."""
    driver = driver or ("gels" if call.type.device.type == "cuda" else "gelsy")
    columns = _as_columns(a, b)
    # gels takes the rank to be full, and to LAPACK a negative rcond is the type's precision.
    relative = _tolerance(
        0.0 if driver == "gels" else None if rcond is None or rcond < 0 else rcond
    )
    x = ops.lstsq(a, columns, None, relative)
    nothing = ops.zeros([0], call.dtype)
    residuals = nothing
    if driver != "gelsy" and a.shape[-2] > a.shape[-1]:
        residuals = ops.sum(ops.square(ops.subtract(ops.matmul(a, x), columns)), -2)
    whole = ops.broadcast_to(a, [*x.shape[:-2], *a.shape[-2:]])
    rank = nothing if driver == "gels" else ops.matrix_rank(whole, None, relative)
    if residuals is not nothing and driver != "gels":
        is_full = ops.equal(rank, a.shape[-1])
        message = "lstsq: the rank is not full, so there are no residuals."
        residuals = ops.check(residuals, is_full, message)
    values = ops.stop_gradient(ops.svd(whole)[1]) if driver in ("gelsd", "gelss") else nothing
    return [ops.reshape(x, call.shape), residuals, rank, values]


@converts("linalg_matrix_exp")
def matrix_exp(_: Call, a: Tensor) -> Tensor:
    return ops.matrix_exp(a)


@converts("linalg_tensorinv")
def tensorinv(call: Call, a: Tensor, count: int) -> Tensor:
    square = ops.flatten(ops.flatten(a, count), 0, count - 1)
    return ops.reshape(ops.inv(square), call.shape)
