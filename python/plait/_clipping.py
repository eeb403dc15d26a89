"""The sum of clipped per-example gradients, in the form that docs/per_sample.md describes."""

import functools
from collections.abc import Sequence

from plait import _core
from plait._core import Tensor, ops


def _clipped_sums(gradients: Sequence[Tensor], max_norm: float) -> tuple[list[Tensor], Tensor]:
    """Each gradient has the batch on axis 0. Also returns the examples' norms."""
    wide = "f64" if any(each.dtype == "f64" for each in gradients) else "f32"
    # A cast, even one that changes nothing, makes the planner form the gradient in full.
    widened = [each if each.dtype == wide else ops.cast(each, wide) for each in gradients]
    squares = [ops.sum(ops.square(each), list(range(1, each.rank))) for each in widened]
    norms = ops.sqrt(functools.reduce(ops.add, squares))
    # Written so that an infinite `max_norm` gives 1, and a NaN norm gives NaN.
    scales = ops.reciprocal(ops.maximum(ops.divide(norms, max_norm), 1))

    def total(gradient: Tensor, dtype: str) -> Tensor:
        weights = ops.reshape(scales, [*scales.shape, *[1] * (gradient.rank - 1)])
        summed = ops.sum(ops.multiply(gradient, weights), 0)
        return summed if dtype == wide else ops.cast(summed, dtype)

    return [total(w, each.dtype) for w, each in zip(widened, gradients, strict=True)], norms


def clip_and_sum(
    per_example: _core.Graph, num_values: int, max_norm: float, origin: tuple[str, int]
) -> _core.Graph:
    """`per_example` is vmap(value_and_grad(f)), where f has `num_values` outputs."""
    names = [name for name, _, _ in per_example.outputs()]
    norm_name = "grad_norm"
    while norm_name in names:
        norm_name += "_2"

    def body(inputs: Sequence[Tensor]) -> list[tuple[str, Tensor]]:
        _core.set_origin(*origin)
        outputs = _core.replay(per_example, inputs)
        sums, norms = _clipped_sums(outputs[num_values:], max_norm)
        return [
            *zip(names[num_values:], sums, strict=True),
            *zip(names[:num_values], outputs[:num_values], strict=True),
            (norm_name, norms),
        ]

    return _core.capture(body, per_example.inputs())
