"""From the SymPy expression of one of PyTorch's symbolic integers to a Dim.

Importing SymPy takes a second, so only a trace imports this.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import sympy

from plait import _core
from plait._core import Dim
from plait._error import Error
from plait._torch.ir.sizes import Size

# By the names of their classes, which SymPy and PyTorch share.
_ARITHMETIC: dict[str, Callable[[Any, Any], Size]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Min": _core.min_size,
    "Max": _core.max_size,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
}
RELATIONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_names: dict[Any, Dim] = {}  # by symbol


class NotASize(Exception):
    """The expression has a float in it, or a number that comes from data."""


@functools.cache
def symbol_of(name: Dim) -> Any:
    """The "u" tells PyTorch that it has no example, so that 0 and 1 are not special."""
    symbol = sympy.Symbol(f"u{len(_names)}_{name}", integer=True, nonnegative=True)
    _names[symbol] = name
    return symbol


def name_of(symbol: Any) -> Dim | None:
    return _names.get(symbol)


def as_declared(name: Dim) -> Size:
    return name


def above_one(name: Dim) -> Size:
    """PyTorch's own code has short cuts for 0 and 1, which the general case covers."""
    return Dim(str(name), min=min(max(name.min, 2), name.max), max=name.max)


def largest(name: Dim) -> Size:
    return name.max


Reading = Callable[[Dim], Size]  # one of the three above


@functools.lru_cache(4096)
def size_of(expression: Any, reading: Reading = as_declared) -> Size:
    if isinstance(expression, sympy.Integer) and int(expression).bit_length() < 64:
        return int(expression)
    if expression in _names:
        return reading(_names[expression])
    kind, operands = type(expression).__name__, expression.args
    if kind in ("FloorToInt", "TruncToInt", "CeilToInt"):
        a, b = _as_ratio(operands[0], reading)
        if kind == "CeilToInt":
            return (a + b - 1) // b
        if kind == "FloorToInt" or a >= 0:
            return a // b
    if kind in ("Pow", "PowByNatural") and operands[1].is_Integer and operands[1] >= 0:
        return math.prod([size_of(operands[0], reading)] * int(operands[1]))
    if kind not in _ARITHMETIC:
        raise NotASize
    return functools.reduce(_ARITHMETIC[kind], (size_of(x, reading) for x in operands))


def _as_ratio(expression: Any, reading: Reading) -> tuple[Size, Size]:
    """For such as `n / 3` and `n * 0.5 + 1`, which floats do not round across an integer."""
    kind = type(expression).__name__
    if isinstance(expression, sympy.Float):
        ratio = float(expression).as_integer_ratio()
        if max(map(abs, ratio)) > 2**16:
            raise NotASize
        return ratio
    if kind == "ToFloat" or expression.is_integer:
        return size_of(expression.args[0] if kind == "ToFloat" else expression, reading), 1
    if kind in ("IntTrueDiv", "FloatTrueDiv"):
        (a, b), (c, d) = (_as_exact_ratio(x, reading) for x in expression.args)
        return (-a * d, -b * c) if isinstance(c, int) and c < 0 else (a * d, b * c)
    if kind not in ("Add", "Mul"):
        raise NotASize
    (a, b), *others = (_as_exact_ratio(x, reading) for x in expression.args)
    for c, d in others:
        a, b = a * d + c * b if kind == "Add" else a * c, b * d
    return a, b


def _as_exact_ratio(expression: Any, reading: Reading) -> tuple[Size, Size]:
    numerator, denominator = _as_ratio(expression, reading)
    if not (isinstance(denominator, int) and denominator.bit_count() == 1):
        raise NotASize
    return numerator, denominator


@functools.lru_cache(4096)
def answer(question: Any, reading: Reading = as_declared) -> Any:
    """A bool or an int. If the bounds leave it open, a text that says why."""
    if isinstance(question, sympy.logic.boolalg.BooleanAtom):
        return bool(question)
    if isinstance(question, sympy.And | sympy.Or):
        parts = [answer(x, reading) for x in question.args]
        decisive = isinstance(question, sympy.Or)
        reasons = (x for x in parts if isinstance(x, str))
        return decisive if decisive in parts else next(reasons, not decisive)
    if isinstance(question, sympy.Not):
        inner = answer(question.args[0], reading)
        return inner if isinstance(inner, str) else not inner
    try:
        if isinstance(question, sympy.Rel):
            sides = (size_of(x, reading) for x in question.args)
            return getattr(operator, RELATIONS[question.rel_op])(*sides)
        size = size_of(question, reading)
    except Error as error:
        return str(error)
    except NotASize:
        return "this needs the value of a number that only a run knows.\nCompute it as a tensor."
    if isinstance(size, int) or size.min == size.max:
        return size if isinstance(size, int) else size.min
    return (
        f"this needs the size {size} as a Python number, but it is from {size.min} to {size.max}."
        "\nKeep it as it is: x.shape[0] and torch.sym_max do, and len, int, range and math do not."
    )
