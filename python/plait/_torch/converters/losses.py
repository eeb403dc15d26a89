"""Losses. Those with class weights or smoothing are in decompositions/losses.py."""

from collections.abc import Callable
from typing import Any

from plait._core import Tensor, ops
from plait._torch.converters.registry import Call, as_type, converts, flat_where, is_float

_REDUCTIONS = ("none", "mean", "sum")


def _class_loss(name: str, op: Callable[..., Tensor]) -> None:
    def convert(
        _: Call,
        scores: Tensor,
        labels: Tensor,
        weight: Any,
        reduction: int,
        ignored: int,
        smoothing: float = 0,
    ) -> Any:
        if weight is not None or smoothing or is_float(labels):
            return NotImplemented
        labels = labels if scores.rank > 1 else ops.reshape(labels, [])
        return op(scores, labels, _REDUCTIONS[reduction], min(scores.rank - 1, 1), ignored)

    converts(name)(convert)


_class_loss("cross_entropy_loss", ops.cross_entropy)
_class_loss("nll_loss_nd", ops.nll_loss)


def _pointwise_loss(name: str, op: Callable[..., Tensor]) -> None:
    def convert(call: Call, x: Tensor, target: Tensor, reduction: int, *options: float) -> Any:
        shape = ops.equal(x, target).shape  # as they broadcast
        operands = [ops.broadcast_to(as_type(each, call.dtype), shape) for each in (x, target)]
        if op is ops.l1_loss:  # as for abs
            x, target = operands
            is_nan = ops.is_nan(ops.subtract(x, target))
            operands = [flat_where(is_nan, x), flat_where(is_nan, target)]
        return op(*operands, _REDUCTIONS[reduction], *options)

    converts(name)(convert)


_pointwise_loss("mse_loss", ops.mse_loss)
_pointwise_loss("l1_loss", ops.l1_loss)
_pointwise_loss("huber_loss", ops.huber_loss)


@converts("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    _: Call, logits: Tensor, target: Tensor, weight: Any, positive_weight: Any, reduction: int
) -> Any:
    if weight is not None or positive_weight is not None or logits.dtype != target.dtype:
        return NotImplemented
    return ops.binary_cross_entropy_with_logits(logits, target, _REDUCTIONS[reduction])
