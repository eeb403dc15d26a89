"""The `_foreach` ops, which apply an op to each tensor of a list."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from plait._torch.decompositions.registry import defines

UNARY = """abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p
log2 max neg reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc"""
_BY_OPERAND = "Scalar ScalarList List"


def _each(op: Callable[..., Any], *args: Any, **options: Any) -> list[Any]:
    count = next(len(arg) for arg in args if isinstance(arg, list))
    columns = [arg if isinstance(arg, list) else [arg] * count for arg in args]
    return [op(*row, **options) for row in zip(*columns, strict=True)]


def _define(name: str, kinds: str, op: Callable[..., Any]) -> None:
    names = " ".join(f"_foreach_{name}.{kind}" for kind in kinds.split())
    defines(names, in_own_type=True)(functools.partial(_each, op))


def _with_value(op: Callable[..., Any], x: Any, a: Any, b: Any, value: float) -> Any:
    return op(x, a, b, value=value)


for _name in UNARY.split():
    _define(_name, "default", getattr(torch, _name))
for _name in ("add", "mul", "div"):
    _define(_name, f"{_BY_OPERAND} Tensor", getattr(torch, _name))
for _name in ("sub", "clamp_min", "clamp_max", "lerp"):
    _define(_name, _BY_OPERAND, getattr(torch, _name))
for _name in ("addcmul", "addcdiv"):
    _define(_name, "Scalar ScalarList", functools.partial(_with_value, getattr(torch, _name)))
# PyTorch runs these two as clamps, which shows in the gradient at a tie.
_define("maximum", _BY_OPERAND, torch.clamp_min)
_define("minimum", _BY_OPERAND, torch.clamp_max)
_define("pow", f"{_BY_OPERAND} ScalarAndTensor", torch.pow)
_define("norm", "Scalar", lambda x, order, dtype: torch.linalg.vector_norm(x, order, dtype=dtype))
_define("zero", "default", torch.zeros_like)
_define("copy", "default", lambda x, source, _: x.clone().copy_(source))
