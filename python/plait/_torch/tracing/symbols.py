"""An op's symbolic arguments: a size becomes a Dim, and any other number a Node."""

from dataclasses import replace
from typing import Any

import torch

from plait._error import Error
from plait._torch.internals import environment_of, is_op, schema_of
from plait._torch.ir.nodes import Node, Site, Special, Type, map_leaves, size_of

_TYPES = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}
SYMBOLIC_TYPES = tuple(_TYPES)


def _has_symbols(value: Any) -> bool:
    return type(value) in _TYPES or (type(value) is list and any(map(_has_symbols, value)))


def without_symbols(op: Any, args: list[Any], kwargs: dict[str, Any], site: Site) -> Any:
    def as_size(value: Any) -> Any:
        size = size_of(value) if isinstance(value, torch.SymInt) else None
        if size is None:
            raise Error(f"{site}: from_torch: {op} takes a size that only a run knows.")
        return size

    def as_number(value: Any) -> Node:
        formula = environment_of(value).formula(value)
        number = Type((), _TYPES[type(value)], torch.device("cpu"))
        where = replace(site, grad_enabled=False, autocast=None)
        return Node(Special.NUMBER, formula, number, where)

    def converted(argument: Any, value: Any) -> Any:
        if not _has_symbols(value):
            return value
        is_size = "int" in str(argument.type).lower()
        return map_leaves(value, SYMBOLIC_TYPES, as_size if is_size else as_number)

    if not (is_op(op) and any(map(_has_symbols, (*args, *kwargs.values())))):
        return args, kwargs
    arguments = schema_of(op).arguments
    return (
        [converted(*pair) for pair in zip(arguments, args, strict=False)],
        {x.name: converted(x, kwargs[x.name]) for x in arguments if x.name in kwargs},
    )
