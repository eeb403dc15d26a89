"""Whether two captures compute the same, but for what only a later autocast would tell apart."""

from collections.abc import Mapping
from typing import Any

from plait._torch.ir.nodes import Node, Region, Special, aten, in_order, map_leaves, with_bodies
from plait._torch.tracing.outside import bytes_of

_CASTS = (aten.to, aten.type_as, aten.alias)


def are_equivalent(a: Mapping[str, Node], b: Mapping[str, Node]) -> bool:
    """For the outputs of two captures."""
    numbers: dict[Any, int] = {}
    return _numbered(a, numbers) == _numbered(b, numbers)


def are_the_same(a: Node, b: Node) -> bool:
    """For two nodes of one capture."""
    found = _numbered({"a": a, "b": b}, {})
    return found["a"] == found["b"]


def _numbered(outputs: Mapping[str, Node], numbers: dict[Any, int]) -> dict[str, int]:
    """Nodes that compute the same get the same number."""
    found: dict[Node, int] = {}
    num_inputs = 0
    for node in in_order(outputs.values(), operands=with_bodies):
        if _is_idle_cast(node):
            found[node] = found[node.args[0]]
            continue
        op: Any = node.op
        args: Any = (node.args, node.kwargs)
        if isinstance(op, Region):
            op, args = type(op), (args, op.roots())
        elif op is Special.CONSTANT:
            args = None if node.args[0].is_meta else bytes_of(node.args[0])
        elif op is Special.INPUT:
            args = num_inputs = num_inputs + 1
        described = repr(args if op is Special.CONSTANT else map_leaves(args, Node, found.get))
        key = op, described, repr(node.type), node.has_gradient, node.site.autocast or None
        found[node] = numbers.setdefault(key, len(numbers))
    return {name: found[node] for name, node in outputs.items()}


def _is_idle_cast(node: Node) -> bool:
    if getattr(node.op, "overloadpacket", None) not in _CASTS:
        return False
    operand = node.args[0]
    return bool(node.type == operand.type and node.has_gradient == operand.has_gradient)
