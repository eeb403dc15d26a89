"""The special functions over their whole ranges, against SciPy in f64."""

import numpy as np
import pytest
from scipy import special

import plait
from plait import ops

POSITIVE = np.concatenate([np.geomspace(1e-12, 600, 300), np.linspace(0.01, 30, 300)])
SIGNED = np.concatenate([-POSITIVE, POSITIVE])
OFF_POLES = np.concatenate([POSITIVE, -np.arange(40) - 0.3, [1e9, 1e200]])
CHANCES = np.concatenate(
    [np.geomspace(1e-300, 0.5, 400), 1 - np.geomspace(1e-15, 0.5, 99), [0, 1, 2]]
)


def run(fn, *arrays, device="reference"):
    named = dict(zip("ab", arrays, strict=False))
    graph = plait.capture(
        lambda given: fn(*given.values()),
        {k: plait.TensorType("f64", x.shape) for k, x in named.items()},
    )
    return np.asarray(graph.compile(device)(named))


# Each has the error that is allowed near its zeros.
UNARY = {
    "lgamma": (ops.lgamma, special.gammaln, OFF_POLES, 2e-14),
    "digamma": (ops.polygamma, special.digamma, OFF_POLES, 2e-14),
    "trigamma": (lambda x: ops.polygamma(x, 1), lambda x: special.polygamma(1, x), OFF_POLES, 0),
    "sinc": (ops.sinc, np.sinc, SIGNED, 1e-15),
    "erfcx": (ops.erfcx, special.erfcx, SIGNED[SIGNED > -9], 0),
    "log_ndtr": (ops.log_ndtr, special.log_ndtr, SIGNED[SIGNED < 9], 0),
    "ndtri": (ops.ndtri, special.ndtri, CHANCES, 1e-15),
    "j0": (ops.bessel_j, lambda x: special.jv(0, x), SIGNED, 2e-15),
    "j1": (lambda x: ops.bessel_j(x, 1), lambda x: special.jv(1, x), SIGNED, 2e-15),
    "y0": (ops.bessel_y, lambda x: special.yv(0, x), np.append(POSITIVE, [0, -1]), 4e-15),
    "y1": (lambda x: ops.bessel_y(x, 1), lambda x: special.yv(1, x), POSITIVE, 4e-15),
    "i0": (ops.bessel_i, special.i0, SIGNED, 0),
    "i1e": (lambda x: ops.bessel_i(x, 1, scaled=True), special.i1e, SIGNED, 0),
    "k0": (ops.bessel_k, special.k0, np.append(POSITIVE, [0, -1, np.inf]), 0),
    "k1e": (lambda x: ops.bessel_k(x, 1, scaled=True), special.k1e, POSITIVE, 0),
}


@pytest.mark.parametrize("name", UNARY)
def test_of_one_operand(name, device):
    ours, theirs, points, near_zeros = UNARY[name]
    points = np.append(points, np.nan)
    np.testing.assert_allclose(run(ours, points, device=device), theirs(points), 1e-13, near_zeros)


@pytest.mark.parametrize("upper", [False, True])
def test_igamma(upper, device):
    values = np.concatenate([np.geomspace(1e-3, 1e4, 57), [0.9, 1.1, 990, 1020]])
    a, x = values[:, None], np.append(values, [0, 1e-30, np.inf, -1, np.nan])
    expected = (special.gammaincc if upper else special.gammainc)(a, x)
    actual = run(lambda a, x: ops.igamma(a, x, upper), a, x, device=device)
    np.testing.assert_allclose(actual, expected, 1e-11, 1e-300)


def test_zeta(device):
    x = np.array([[0.5], [1], [1.001], [1.5], [2], [3], [7.3], [20], [60], [200]])
    q = np.concatenate([np.geomspace(0.05, 1e6, 40), [0, -0.25, -3, -7.6]])
    np.testing.assert_allclose(
        run(ops.zeta, x, q, device=device), special.zeta(x, q), 1e-12, 1e-290
    )


def test_an_order_out_of_range_is_named():
    with pytest.raises(plait.Error, match="bessel_j: order must be from 0 to 1, not 2"):
        run(lambda x: ops.bessel_j(x, 2), POSITIVE)
