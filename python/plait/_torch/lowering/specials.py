"""The ops that ATen lacks, as far as their arguments alone decide them."""

from collections.abc import Callable
from typing import Any, NoReturn

from plait._core import Tensor, ops
from plait._torch.converters.registry import Unsupported
from plait._torch.ir.nodes import Node, Region, Special
from plait._torch.lowering.custom_gradients import gate, keep_gradient, without_derivative


def _earlier_grad(_: Tensor) -> NoReturn:
    raise Unsupported("a graph starts without one. Set it to None before backward()")


def _is_not_autocast() -> Tensor:
    """f16 is too short for this number and bf16 too coarse, but TF32 holds it."""
    number = 2.0**-30 * (1 + 2.0**-9)
    product = ops.matmul(ops.full([1, 1], number, "f32"), ops.ones([1, 1], "f32"))
    return ops.reshape(ops.equal(ops.cast(product, "f32"), number), [])


SPECIALS: dict[Special, Callable[..., Any]] = {
    Special.KEEP_GRADIENT: keep_gradient,
    Special.NO_GRADIENT: without_derivative,
    Special.GATE: gate,
    Special.EARLIER_GRAD: _earlier_grad,
    Special.WATCHED: lambda x: x,
    Special.CHECK: ops.check,
    Special.IS_NOT_AUTOCAST: _is_not_autocast,
}


def name_of(node: Node) -> str:
    if isinstance(node.op, Region):
        return type(node.op).__name__
    names = {
        Special.WRITE_BACK: "a write",
        Special.CONSTANT: "a constant",
        Special.EARLIER_GRAD: "a `.grad` from before the call",
    }
    return names.get(node.op) or str(node.args[0] if node.op is Special.TRACKED_NORM else node.op)
