"""Connectionist temporal classification. Each step of time is recorded, as for recurrent layers."""

import math

from plait._core import Tensor, ops
from plait._torch.converters.registry import (
    Call,
    Unsupported,
    as_type,
    converts,
    fixed,
    pad_axis,
    widened,
)
from plait._torch.converters.scans import log_add_exp


def _padded(call: Call, targets: Tensor, lengths: Tensor, counts: Tensor, blank: int) -> Tensor:
    """One row for each example, with blanks after its end."""
    if targets.rank == 1 and counts.shape[0] != 1:
        known = call.known(lengths)
        if known is None:
            raise Unsupported("concatenated targets need constant lengths; pad them instead")
        offsets = ops.iota(int(known.max()))
        places = ops.where(offsets < counts, ops.cumsum(counts, 0) - counts + offsets, 0)
        targets = ops.take(targets, 0, places)
    targets = as_type(targets if targets.rank == 2 else ops.unsqueeze(targets, 0), "i64")
    return ops.where(ops.iota(targets.shape[1]) < counts, targets, blank)


def _shifted(x: Tensor, count: int, value: float) -> Tensor:
    return ops.slice(pad_axis(x, 1, count, 0, value), 1, 0, x.shape[1])


def _log_likelihood(
    scores: Tensor, targets: Tensor, durations: Tensor, counts: Tensor, blank: int
) -> Tensor:
    blanks = ops.full(targets.shape, blank, "i64")
    labels = pad_axis(ops.flatten(ops.stack([blanks, targets], 2), 1), 1, 0, 1, blank)
    may_skip, states = labels != _shifted(labels, 2, blank), ops.iota(labels.shape[1])
    emitted = ops.gather(scores, 2, ops.unsqueeze(labels, 0))
    start = ops.where(states == 0, ops.zeros([], scores.dtype), -math.inf)
    alpha = ops.broadcast_to(start, labels.shape)
    for time in range(fixed(scores.shape[0])):
        skipping = ops.where(may_skip, _shifted(alpha, 2, -math.inf), -math.inf)
        arriving = log_add_exp(log_add_exp(alpha, _shifted(alpha, 1, -math.inf)), skipping)
        alpha = ops.where(durations > time, arriving + ops.select(emitted, 0, time), alpha)
    ends = (ops.gather(x, 1, counts * 2) for x in (alpha, _shifted(alpha, 1, -math.inf)))
    return ops.squeeze(log_add_exp(*ends), 1)


def _column(lengths: Tensor) -> Tensor:
    return ops.reshape(as_type(lengths, "i64"), [math.prod(lengths.shape), 1])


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
    durations, counts = _column(input_lengths), _column(target_lengths)
    is_valid = ops.all((durations >= 0) & (durations <= scores.shape[0]))
    durations = ops.check(durations, is_valid, "an input length of ctc_loss is out of range")
    is_read = ops.reshape(ops.iota(scores.shape[0]), [scores.shape[0], 1, 1]) < durations
    scores = ops.where(is_read, scores, 0)
    targets = _padded(call, targets, target_lengths, counts, blank)
    losses = -_log_likelihood(scores, targets, durations, counts, blank)
    # PyTorch's gradient has exp(scores) added, which a log_softmax before it takes out again.
    odds = ops.exp(scores)
    zero = ops.sum(ops.where(ops.is_finite(odds), odds - ops.stop_gradient(odds), 0), [0, 2])
    # A target that cannot be aligned has an infinite loss, whose gradient is NaN.
    is_impossible = losses == math.inf
    infinite = ops.where(is_impossible, math.inf, ops.zeros_like(losses))
    impossible = 0 if zeroes_infinity else infinite * (1 + zero) + infinite * (1 - zero)
    losses = ops.where(is_impossible, impossible, losses + zero)
    if reduction == 1:
        return ops.mean(losses / ops.maximum(ops.squeeze(counts, 1), 1))
    return ops.sum(losses) if reduction else losses
