"""Orthogonal polynomials, from their recurrences in f64. PyTorch gives them no gradient."""

import functools
from collections.abc import Callable

from plait._core import Tensor, ops
from plait._torch.converters.promotion import Operand
from plait._torch.converters.registry import Call, Unsupported, converts
from plait._torch.converters.special import as_tensor

# The polynomial of degree k + 1 is (a x + b) times that of k, less c times that of k - 1.
Recurrence = Callable[[int], tuple[float, float, float]]

_HIGHEST_KNOWN_DEGREE = 1024
_HIGHEST_OPEN_DEGREE = 64  # Each element takes that many steps if only a run knows the degree.


def _chebyshev(slope: float, offset: float) -> Recurrence:
    return lambda k: (2, 0, 1) if k else (slope, offset, 0)


_CHEBYSHEV = {
    "t": _chebyshev(1, 0),
    "u": _chebyshev(2, 0),
    "v": _chebyshev(2, -1),
    "w": _chebyshev(2, 1),
}
_RECURRENCES: dict[str, Recurrence] = {
    **{f"chebyshev_polynomial_{kind}": step for kind, step in _CHEBYSHEV.items()},
    **{f"shifted_chebyshev_polynomial_{kind}": step for kind, step in _CHEBYSHEV.items()},
    "hermite_polynomial_h": lambda k: (2, 0, 2 * k),
    "hermite_polynomial_he": lambda k: (1, 0, k),
    "laguerre_polynomial_l": lambda k: (-1 / (k + 1), (2 * k + 1) / (k + 1), k / (k + 1)),
    "legendre_polynomial_p": lambda k: ((2 * k + 1) / (k + 1), 0, k / (k + 1)),
}


def _degrees(call: Call, given: Operand) -> tuple[Tensor, int]:
    """And a bound on them."""
    degrees = ops.cast(as_tensor(call, given), "i64")
    known = call.known(given) if isinstance(given, Tensor) else given
    if known is None:
        message = f"the degree of a polynomial is above {_HIGHEST_OPEN_DEGREE}; make it a constant"
        is_low = ops.all(degrees <= _HIGHEST_OPEN_DEGREE)
        return ops.check(degrees, is_low, message), _HIGHEST_OPEN_DEGREE
    highest = known if isinstance(known, int | float) else max(known.flatten().tolist(), default=0)
    if not highest <= _HIGHEST_KNOWN_DEGREE:
        raise Unsupported(f"of a degree above {_HIGHEST_KNOWN_DEGREE}")
    return degrees, int(max(highest, 0))


def _polynomial(name: str, call: Call, given: Operand, degree: Operand) -> Tensor:
    """It is 0 for a negative degree."""
    x = ops.stop_gradient(ops.cast(as_tensor(call, given), "f64"))
    x = x * 2 - 1 if name.startswith("shifted") else x
    degrees, highest = _degrees(call, degree)
    before, latest = ops.zeros_like(x), ops.ones_like(x)
    result = ops.where(degrees == 0, latest, 0)
    for k in range(highest):
        a, b, c = _RECURRENCES[name](k)
        before, latest = latest, (x * a + b) * latest - before * c
        result = ops.where(degrees == k + 1, latest, result)
    return result


for _name in _RECURRENCES:
    _overloads = " ".join(f"special_{_name}{each}" for each in ("", ".x_scalar", ".n_scalar"))
    converts(_overloads)(functools.partial(_polynomial, _name))
