"""Records the ops that have a complex operand or result, on the parts of their tensors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from plait import _core
from plait._arrays import dtype_name
from plait._core import Complex, Tensor, ops
from plait._torch.converters import CONVERTERS
from plait._torch.converters.complex_numbers import COMPLEX_CONVERTERS, PART_BY_PART
from plait._torch.converters.registry import Call, Unsupported, as_type, overloads
from plait._torch.ir.nodes import Node, Special, View, aten, map_leaves
from plait._torch.ir.pairs import is_complex, part_dtype, part_type
from plait._torch.lowering.write_back import write_back

_REINTERPRETS = overloads("view_as_real view_as_complex view_as_real_copy view_as_complex_copy")
_CONJUGATES_ALONE = overloads("conj _conj")
_CONJUGATES = (*_CONJUGATES_ALONE, *overloads("mH adjoint matrix_H"))


@dataclass(frozen=True)
class _Parts:
    real: Tensor
    imag: Tensor


class ComplexCalls:
    """Those of one trace. Pairs that only other such ops read are dead code."""

    def __init__(self) -> None:
        self._parts: dict[int, tuple[Tensor, _Parts]] = {}  # by the id of the pairs

    def record(self, node: Node, call: Call, value_of: Callable[[Node], Any]) -> Any:
        """Gives pairs for a complex result, or NotImplemented as a converter does."""
        if node.op in _REINTERPRETS:
            return value_of(node.args[0])

        def operand(x: Node) -> Any:
            return self._parts_of(value_of(x)) if is_complex(x.type) else value_of(x)

        call = replace(call, types=list(map(part_type, call.types)))
        # PyTorch's autocast leaves complex tensors alone.
        with _core.autocast_scope("bf16", False):
            args, kwargs = map_leaves((node.args, node.kwargs), Node, operand)
            if node.op is Special.WRITE_BACK:
                value = _written_back(call, *args)
            elif node.op in PART_BY_PART:
                value = _part_by_part(call, is_complex(node.type), args, kwargs)
            elif node.op in COMPLEX_CONVERTERS:
                args, kwargs = map_leaves((args, kwargs), _Parts, _as_complex)
                value = COMPLEX_CONVERTERS[node.op](call, *args, **kwargs)
            else:
                return NotImplemented
            if value is NotImplemented or not is_complex(node.type):
                return value
            if isinstance(node.type, list):
                return list(map(self._pairs_of, value, call.types))
            return self._pairs_of(value, call.type)

    def _parts_of(self, pairs: Tensor) -> _Parts:
        if id(pairs) not in self._parts:
            z = ops.view_as_complex(pairs)
            self._parts[id(pairs)] = pairs, _Parts(z.real, z.imag)
        return self._parts[id(pairs)][1]

    def _pairs_of(self, z: Complex | _Parts, type: Any) -> Tensor:
        real, imag = (as_type(x, dtype_name(type.dtype)) for x in (z.real, z.imag))
        if real.rank and not type.shape:
            real, imag = ops.reshape(real, []), ops.reshape(imag, [])
        pairs = ops.view_as_real(ops.make_complex(real, imag))
        self._parts[id(pairs)] = pairs, _Parts(real, imag)
        return pairs


def _as_complex(z: _Parts) -> Complex:
    return ops.make_complex(z.real, z.imag)


def _part(data: Any, name: str) -> Any:
    if isinstance(data, list):
        return [_part(item, name) for item in data]
    if isinstance(data, Tensor):
        return data if name == "real" else ops.zeros_like(data)
    if isinstance(data, _core.Dim):
        return data if name == "real" else 0
    return getattr(data, name, data)


def _refuse_factor(_: complex) -> None:
    raise Unsupported("with a complex factor")


def _part_by_part(call: Call, gives_complex: bool, args: list[Any], kwargs: Any) -> Any:
    data = PART_BY_PART[call.op]

    def convert(name: str) -> Any:
        given = [_part(x, name) if i in data else x for i, x in enumerate(args)]
        # Any other tensor only lends its shape or its type.
        given, options = map_leaves((given, kwargs), _Parts, lambda z: z.real)
        given, options = map_leaves((given, options), torch.dtype, part_dtype)
        map_leaves((given, options), complex, _refuse_factor)
        return CONVERTERS[call.op](call, *given, **options)

    real = convert("real")
    if real is NotImplemented:
        return real
    if not gives_complex:  # A cast drops the imaginary part.
        if call.dtype != "bool":
            return real
        return ops.logical_or(as_type(real, "bool"), as_type(convert("imag"), "bool"))
    imag = convert("imag")
    return list(map(_Parts, real, imag)) if isinstance(real, list) else _Parts(real, imag)


def _written_back(call: Call, base: Any, view: View, value: Any) -> Any:
    if view.op == aten.view_as_complex.default:
        return ops.view_as_real(_as_complex(value))
    if view.op == aten.view_as_real.default:
        return ops.view_as_complex(value)
    if view.op == aten.real.default:
        return _Parts(value, base.imag)
    if view.op == aten.imag.default:
        return _Parts(base.real, value)
    if not (isinstance(base, _Parts) and isinstance(value, _Parts)):
        raise Unsupported(f"it writes through {view.op}")
    # On a real tensor, such a view only moves the elements.
    imag = ops.negate(value.imag) if view.op in _CONJUGATES else value.imag
    if view.op in _CONJUGATES_ALONE:
        return _Parts(value.real, imag)
    return _Parts(
        write_back(call, base.real, view, value.real), write_back(call, base.imag, view, imag)
    )
