"""Connectionist temporal classification."""

import math

from plait._core import Tensor, ops
from plait._torch.converters.registry import Call, Unsupported, as_type, converts, widened


def _padded(call: Call, targets: Tensor, lengths: Tensor, counts: Tensor) -> Tensor:
    """One row for each example."""
    if targets.rank == 2:
        return targets
    if counts.shape[0] == 1:
        return ops.unsqueeze(targets, 0)
    known = call.known(lengths)
    if known is None:
        raise Unsupported("concatenated targets need constant lengths; pad them instead")
    offsets, counts = ops.iota(int(known.max())), ops.unsqueeze(counts, 1)
    places = ops.where(offsets < counts, ops.cumsum(counts, 0) - counts + offsets, 0)
    return ops.take(targets, 0, places)


def _vector(lengths: Tensor) -> Tensor:
    return ops.reshape(as_type(lengths, "i64"), [math.prod(lengths.shape)])


@converts("ctc_loss.Tensor")
def ctc_loss(
    call: Call,
    scores: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    reduction: int,
    zeroes_infinity: bool,
) -> Tensor:
    scores = widened(scores if scores.rank == 3 else ops.unsqueeze(scores, 1))
    durations, counts = _vector(input_lengths), _vector(target_lengths)
    targets = as_type(_padded(call, targets, target_lengths, counts), "i64")
    losses = ops.ctc_loss(scores, targets, durations, counts, blank)
    # PyTorch's gradient has exp(scores) added, which a log_softmax before it takes out again.
    is_read = ops.unsqueeze(ops.iota(scores.shape[0]), 1) < durations
    odds = ops.exp(ops.where(ops.unsqueeze(is_read, 2), scores, 0))
    zero = ops.sum(ops.where(ops.is_finite(odds), odds - ops.stop_gradient(odds), 0), [0, 2])
    # A target that cannot be aligned has an infinite loss, whose gradient is NaN.
    is_impossible = losses == math.inf
    infinite = ops.where(is_impossible, math.inf, ops.zeros_like(losses))
    impossible = 0 if zeroes_infinity else infinite * (1 + zero) + infinite * (1 - zero)
    losses = ops.where(is_impossible, impossible, losses + zero)
    if reduction == 1:
        return ops.mean(losses / ops.maximum(counts, 1))
    return ops.sum(losses) if reduction else losses
