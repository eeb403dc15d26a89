"""What `item()` gives while its value is unknown. It is good for checks and no more."""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from plait._error import Error


class UnknownNumber:
    def __init__(self, tensor: Any, fail: Callable[[str], Error]) -> None:
        """`tensor` has one element. It gets the type in which Python would compute."""
        self._fail = fail
        if tensor.is_complex():
            self.refuse()
        wide = torch.float64 if tensor.is_floating_point() else torch.int64
        dtype = torch.bool if tensor.dtype == torch.bool else wide
        self.tensor = tensor.detach().reshape(()).to(dtype, copy=True)

    def refuse(self, *_: Any) -> NoReturn:
        raise self._fail(
            "the program turns a tensor's value into a Python value, and computes with that.\n"
            "Leave out the item()."
        )

    __float__ = __int__ = __index__ = __round__ = refuse

    def __bool__(self) -> bool:
        """Only a branch that raises can do without the value."""
        return bool(self.tensor)

    def __format__(self, _: str) -> str:
        return "?"

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        numbers_in([*args, *(kwargs or {}).values()])[0].refuse()

    def _combined(self, op: Callable[..., Any], *operands: Any) -> "UnknownNumber":
        if not all(isinstance(x, UnknownNumber | int | float) for x in operands):
            self.refuse()
        values = [getattr(x, "tensor", x) for x in operands]
        if op is operator.truediv or any(isinstance(x, float) for x in values):
            values = [x.double() if isinstance(x, torch.Tensor) else x for x in values]
        elif op not in _LOGIC:
            values = [x + 0 for x in values]  # True + True is 2
        return UnknownNumber(op(*values), self._fail)


BRANCHES = (
    "the program branches on a tensor's value, or takes a size from it.\n"
    'Use torch.where, or torch.compile(backend="plait"), which breaks the graph there.'
)
_LOGIC = (operator.and_, operator.or_, operator.xor)


def numbers_in(values: Any) -> list[UnknownNumber]:
    if isinstance(values, list | tuple):
        return [number for value in values for number in numbers_in(value)]
    return [values] if isinstance(values, UnknownNumber) else []


def _define(name: str, is_reflected: bool = False) -> None:
    op = getattr(operator, f"__{name}__")
    setattr(UnknownNumber, f"__{name}__", lambda self, *rest: self._combined(op, self, *rest))
    if is_reflected:
        setattr(UnknownNumber, f"__r{name}__", lambda self, x: self._combined(op, x, self))


for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs"):
    _define(_name)
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    _define(_name, is_reflected=True)
