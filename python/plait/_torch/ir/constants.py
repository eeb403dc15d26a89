"""Whatever depends on no input is computed by PyTorch, and enters the graph as a value."""

from typing import Any

import torch

from plait._arrays import dtype_name, to_array
from plait._complex import as_pairs
from plait._core import Tensor, ops
from plait._error import Error
from plait._torch.ir.nodes import Node, Special, Type, View, in_order, map_leaves

_CPU = torch.device("cpu")
_INTEGERS_BY_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def without_repeats(value: Any) -> Any:
    """The smallest part of `value` that broadcasts to it, bit for bit."""
    for axis, size in enumerate(value.shape):
        bits = value.view(_INTEGERS_BY_SIZE[value.element_size()])
        if size > 1 and (
            value.stride(axis) == 0 or torch.equal(bits, bits.narrow(axis, 0, 1).expand_as(bits))
        ):
            value = value.narrow(axis, 0, 1)
    return value


def as_constant(value: Any) -> Tensor:
    value = as_pairs(value)
    dtype = dtype_name(value.dtype)
    part = without_repeats(value)
    if part.numel() == 1:
        return ops.full(value.shape, part.item(), dtype)
    # A copy, so that the graph does not change with the tensor.
    copy = part.clone(memory_format=torch.contiguous_format)
    return ops.broadcast_to(ops.constant(to_array(copy)), value.shape)


def _zeros(type: Type) -> Any:
    return torch.zeros((), dtype=type.dtype).expand(type.shape)


def _written_back(base: Any, view: View, value: Any) -> Any:
    result = base.clone()
    view(result).copy_(value)
    return result


class Constants:
    def __init__(self) -> None:
        self._values: dict[Node, Any] = {}

    def value(self, node: Node) -> Any:
        """A tensor on the CPU, for a node that `is_known`."""
        with torch.no_grad():
            for needed in in_order([node], self._values):
                self._values[needed] = self._compute(needed)
        return self._values[node]

    def _compute(self, node: Node) -> Any:
        if node.op in (Special.CONSTANT, Special.INPUT):
            tensor = node.args[0] if node.args else node.outside
            if 0 in node.type.shape:
                return _zeros(node.type)
            if tensor.is_meta:
                raise Error("it is on the meta device, and so has no value")
            return tensor.detach().cpu().resolve_conj().resolve_neg()
        args, kwargs = map_leaves((node.args, node.kwargs), Node, self._values.__getitem__)
        if node.op is Special.ITEM:
            return args[0][args[1]]
        if node.op in (Special.KEEP_GRADIENT, Special.THAWED):
            return args[-1]
        if node.op is Special.WRITE_BACK:
            return _written_back(self._as_traced(args[0], node.type), *args[1:])
        args, kwargs = map_leaves((args, kwargs), torch.device, lambda _: _CPU)
        args = map_leaves(args, Type, _zeros)
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        is_lowered = node.site.autocast and getattr(node.type, "dtype", None) == node.site.autocast
        if node.site.autocast and getattr(node.type, "dtype", None) == torch.float32:
            args = map_leaves(args, torch.Tensor, _widened)
        with torch.autocast("cpu", node.site.autocast or None, enabled=bool(is_lowered)):
            result = node.op(*args, **kwargs)
        if "empty" in node.op.__name__:
            result.zero_()
        return self._as_traced(result, node.type) if isinstance(result, torch.Tensor) else result

    @staticmethod
    def _as_traced(value: Any, type: Type) -> Any:
        """With the traced strides too, which a later `view` relies on."""
        if type.problem or (value.dtype, value.stride()) == (type.dtype, type.stride):
            return value
        if 0 in type.stride or value.shape != type.shape:
            return value.to(type.dtype)
        return torch.empty_strided(type.shape, type.stride, dtype=type.dtype).copy_(value)


def _widened(x: Any) -> Any:
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x
