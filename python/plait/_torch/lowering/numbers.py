"""Records the computation of a number that only a run knows, such as `length ** -0.5`."""

import functools
from collections.abc import Callable
from typing import Any

import sympy

from plait._core import Dim, Tensor, ops
from plait._torch.converters.arithmetic import truncated
from plait._torch.converters.registry import Unsupported, as_type
from plait._torch.ir.expressions import NotASize, size_of

# By the names of their classes in SymPy and PyTorch.
_OF_ANY_TYPE: dict[str, Callable[..., Tensor]] = {
    "Add": ops.add,
    "Mul": ops.multiply,
    "Min": ops.minimum,
    "Max": ops.maximum,
    "And": ops.logical_and,
    "Or": ops.logical_or,
    "Equality": ops.equal,
    "Unequality": ops.not_equal,
    "StrictLessThan": ops.less,
    "LessThan": ops.less_equal,
    "StrictGreaterThan": ops.greater,
    "GreaterThan": ops.greater_equal,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), ops.floor_divide),
    **dict.fromkeys(("Mod", "PythonMod"), ops.remainder),
}
_OF_FLOATS: dict[str, Callable[..., Tensor]] = {
    "ToFloat": lambda x: x,
    "TruncToInt": lambda x: ops.cast(truncated(x), "i64"),
    "FloorToInt": lambda x: ops.cast(ops.floor(x), "i64"),
    "CeilToInt": lambda x: ops.cast(ops.ceil(x), "i64"),
    "RoundToInt": lambda x: ops.cast(ops.round(x), "i64"),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), ops.divide),
    **dict.fromkeys(("Pow", "FloatPow"), ops.pow),
    **{f"OpaqueUnaryFn_{x}": getattr(ops, x) for x in ("sqrt", "exp", "log", "sin", "cos", "tanh")},
}


def computed_number(expression: Any, sources: dict[Any, Dim | Tensor]) -> Tensor:
    """As Python would compute it, in i64 or f64."""
    try:
        return ops.full([], size_of(expression), "i64")
    except NotASize:
        pass
    if isinstance(expression, sympy.Number):
        return ops.full([], float(expression), "f64")
    if isinstance(source := sources.get(expression), Tensor):
        return source
    kind = type(expression).__name__
    operands = [computed_number(x, sources) for x in expression.args]
    if kind in _OF_FLOATS:
        return _OF_FLOATS[kind](*(as_type(x, "f64") for x in operands))
    if kind in _OF_ANY_TYPE:
        return functools.reduce(_OF_ANY_TYPE[kind], operands)
    raise Unsupported(f"its {kind} of a number that only a run knows")
