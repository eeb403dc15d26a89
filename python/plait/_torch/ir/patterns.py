"""Finds ops that a model spells out, so that they stay whole like the others."""

import math
from collections.abc import Iterable
from typing import Any

from plait._torch.ir.nodes import Node, aten, in_order, with_bodies

_X = object()  # the pattern's operand, which must be the same node each time
_MUL, _ADD = aten.mul.Tensor, aten.add.Tensor
_CUBIC = (_ADD, _X, (_MUL, (aten.pow.Tensor_Scalar, _X, 3), 0.044715))
_GATE = (_ADD, (aten.tanh.default, (_MUL, _CUBIC, math.sqrt(2 / math.pi))), 1)
_GELU_TANH = (_MUL, (_MUL, _X, 0.5), _GATE)  # as in GPT-2


def fuse_patterns(roots: Iterable[Node]) -> None:
    for node in in_order(roots, operands=with_bodies):
        found: list[Node] = []
        if _matches(node, _GELU_TANH, node, found) and len(set(found)) == 1:
            node.op, node.args, node.kwargs = (
                aten.gelu.default,
                (found[0],),
                {"approximate": "tanh"},
            )


def _matches(value: Any, pattern: Any, root: Node, found: list[Node]) -> bool:
    if not isinstance(value, Node):
        return not isinstance(pattern, tuple) and bool(value == pattern)
    if pattern is _X:
        found.append(value)
        return bool(value.type.dtype.is_floating_point)
    return (
        isinstance(pattern, tuple)
        and value.op == pattern[0]
        and (value is root or not value.is_watched)
        and value.kwargs.get("alpha", 1) == 1
        and (value.site.grad_enabled, value.site.autocast)
        == (root.site.grad_enabled, root.site.autocast)
        and all(_matches(*pair, root, found) for pair in zip(value.args, pattern[1:], strict=True))
    )
