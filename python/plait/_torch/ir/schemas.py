"""What an ATen op's schema says about its arguments."""

import functools
from typing import Any

import torch

from plait._torch.internals import is_op, schema_of


def with_defaults(op: Any, args: Any, kwargs: Any) -> tuple[list[Any], dict[str, Any]]:
    """Every argument of a call: by position, or by name if the schema allows only that."""
    if not is_op(op):
        return list(args), dict(kwargs)
    positional, named = [], {}
    for position, argument in enumerate(schema_of(op).arguments):
        given = position < len(args)
        value = args[position] if given else kwargs.get(argument.name, argument.default_value)
        if str(argument.real_type) in ("ScalarType", "Optional[ScalarType]"):
            value = _NUMBERED_TYPES.get(value, value) if isinstance(value, int) else value
        if argument.kwarg_only:
            named[argument.name] = value
        else:
            positional.append(value)
    return positional, named


# A schema gives its default element type as a number.
_NUMBERED_TYPES = {4: torch.int64}


def written_arguments(op: Any, args: list[Any], kwargs: dict[str, Any]) -> list[Any]:
    """Those that the op mutates."""
    if not is_op(op):
        return []
    return [
        kwargs[argument.name] if argument.kwarg_only else args[position]
        for position, argument in enumerate(schema_of(op).arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
    ]


def _signature(op: Any) -> list[tuple[str, str]]:
    return [
        (argument.name if argument.kwarg_only else "", str(argument.type))
        for argument in schema_of(op).arguments
        if not argument.is_out
    ]


@functools.cache
def functional_variant(op: Any) -> Any:
    """The op that returns what `op` writes into its arguments, or None."""
    name = op.overloadpacket.__name__
    if name.startswith("__i"):
        name = "__" + name.removeprefix("__i")
    elif not name.endswith("__"):
        name = name.removesuffix("_")
    for candidate in (name + "_functional", name):
        packet = getattr(getattr(torch.ops, op.namespace), candidate, None)
        for overload in packet.overloads() if packet is not None else ():
            variant = getattr(packet, overload)
            if not schema_of(variant).is_mutable and _signature(variant) == _signature(op):
                return variant
    return None
