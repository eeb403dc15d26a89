"""Special functions, from series in f64. Their derivatives are those of the series.

Each branch gets a harmless operand where it is not taken, or its NaNs would reach the gradient.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

from numpy.polynomial import Polynomial

from plait._core import Tensor, ops
from plait._torch.converters.registry import Call, Unsupported, converts

Unary = Callable[[Tensor], Tensor]

# B2, B4 and so on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_STIRLING_START = 12  # from where those reach f64's precision
_MAX_ORDER = 16  # of polygamma


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The lowest power comes first."""
    total = ops.full([], coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _branches(x: Tensor, is_first: Tensor, first: Unary, second: Unary, safe: float) -> Tensor:
    """Both functions are finite at `safe`."""
    return ops.where(
        is_first, first(ops.where(is_first, x, safe)), second(ops.where(is_first, safe, x))
    )


def _in_f64(names: str, function: Unary) -> None:
    converts(names)(lambda _, x: function(ops.cast(x, "f64")))


def _angle(x: Tensor) -> Tensor:
    """Pi times `x`, less whole half turns, which come off without rounding."""
    return (x - ops.round(x)) * math.pi


def _lgamma(x: Tensor) -> Tensor:
    z = ops.where(x < 0, 1 - x, x)
    is_small = z < _STIRLING_START
    small, large = ops.where(is_small, z, 1), ops.where(is_small, z + _STIRLING_START, z)
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    stirling = (large - 0.5) * (ops.log(large) - 1) + (math.log(2 * math.pi) - 1) / 2
    stirling += _polynomial(ops.square(1 / large), terms) / large
    rising = functools.reduce(ops.multiply, (small + k for k in range(1, _STIRLING_START)))
    value = stirling - ops.where(is_small, ops.log(small) + ops.log(rising), 0)
    value -= ops.stop_gradient(ops.where((z == 1) | (z == 2), value, 0))
    sine = ops.sin(_angle(ops.where(x < 0, x, 0.5)))
    reflected = math.log(math.pi) - ops.log(ops.abs(sine)) - value
    return ops.where(x == -math.inf, math.inf, ops.where(x < 0, reflected, value))


def _polygamma(order: int, x: Tensor) -> Tensor:
    def power(base: Tensor, exponent: int) -> Tensor:
        return functools.reduce(ops.multiply, [1 / base] * exponent)

    z, start, factorial = ops.where(x < 0, 1 - x, x), _STIRLING_START + order, math.factorial
    is_small = z < start
    small, large = ops.where(is_small, z, 1), ops.where(is_small, z + start, z)
    terms = [
        b * factorial(2 * k + order - 1) / factorial(2 * k) for k, b in enumerate(_BERNOULLI, 1)
    ]
    total = _polynomial(power(large, 2), terms) * power(large, order + 2)
    total += power(large, order + 1) * (factorial(order) / 2)
    total += power(large, order) * float(factorial(order - 1)) if order else -ops.log(large)
    skipped = (power(small + k if k else small, order + 1) for k in range(start))
    total += ops.where(is_small, functools.reduce(ops.add, skipped) * float(factorial(order)), 0)
    # Each derivative of the cotangent is a polynomial in it.
    derivative = Polynomial([0, math.pi])
    for _ in range(order):
        derivative = derivative.deriv() * Polynomial([-math.pi, 0, -math.pi])
    cotangent = 1 / ops.tan(_angle(ops.where(x < 0, x, 0.25)))
    reflected = -total - _polynomial(cotangent, derivative.coef.tolist())
    sign = (-1) ** (order + 1)
    value = ops.where(x < 0, reflected, total * sign)
    is_pole = (x == ops.round(x)) & (x <= 0 if order else x < 0)
    return ops.where(is_pole, sign * math.inf if order else math.nan, value)


@converts("polygamma")
def polygamma(_: Call, order: int, x: Tensor) -> Tensor:
    if order > _MAX_ORDER:
        raise Unsupported(f"of an order above {_MAX_ORDER}")
    return _polygamma(order, ops.cast(x, "f64"))


def _sinc(x: Tensor) -> Tensor:
    """Near 0 the quotient's derivatives would cancel."""
    terms = [(-(math.pi**2)) ** k / math.factorial(2 * k + 1) for k in range(9)]
    return _branches(
        x,
        ops.abs(x) < 0.125,
        lambda x: _polynomial(x * x, terms),
        lambda x: ops.sin(x * math.pi) / (x * math.pi),
        1,
    )


def _erfcx(x: Tensor) -> Tensor:
    terms = list(itertools.accumulate(range(1, 16), lambda t, k: t * (0.5 - k), initial=1.0))
    return _branches(
        x,
        x > 10,
        lambda x: _polynomial(ops.square(1 / x), terms) / (x * math.sqrt(math.pi)),
        lambda x: ops.exp(x * x) * ops.erfc(x),
        10,
    )


def _log_ndtr(x: Tensor) -> Tensor:
    return _branches(
        x * math.sqrt(0.5),
        x < -1,
        lambda t: ops.log(_erfcx(-t) / 2) - t * t,
        lambda t: ops.log1p(ops.erfc(t) / -2),
        0,
    )


def _bessel_i(order: int, is_scaled: bool, x: Tensor) -> Tensor:
    """Of order 0 or 1. The scale is exp(-|x|)."""

    def near(x: Tensor) -> Tensor:
        terms = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(40)]
        value = _polynomial(x * x / 4, terms) * (x / 2 if order else 1)
        return value * ops.exp(-ops.abs(x)) if is_scaled else value

    def far(x: Tensor) -> Tensor:
        ratios = (((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, 24))
        terms = list(itertools.accumulate(ratios, lambda a, b: a * b, initial=1.0))
        value = _polynomial(1 / ops.abs(x), terms) * ops.rsqrt(ops.abs(x) * (2 * math.pi))
        value = value * ops.sign(x) if order else value
        return value if is_scaled else value * ops.exp(ops.abs(x))

    return _branches(x, ops.abs(x) < 20, near, far, 20)


_in_f64("lgamma", _lgamma)
_in_f64("digamma", functools.partial(_polygamma, 0))
_in_f64("sinc", _sinc)
_in_f64("special_erfcx", _erfcx)
_in_f64("special_log_ndtr", _log_ndtr)
_in_f64("i0 special_modified_bessel_i0", functools.partial(_bessel_i, 0, False))
_in_f64("special_i0e", functools.partial(_bessel_i, 0, True))
_in_f64("special_i1 special_modified_bessel_i1", functools.partial(_bessel_i, 1, False))
_in_f64("special_i1e", functools.partial(_bessel_i, 1, True))
