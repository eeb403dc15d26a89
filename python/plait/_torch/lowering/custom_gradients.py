"""Values whose gradient is not the one that their ops would give."""

from collections.abc import Sequence

from plait import _core
from plait._core import Tensor, ops
from plait._torch.converters.registry import as_type


def without_derivative(x: Tensor, message: str) -> Tensor:
    """`x`, but a run that needs its derivative fails."""

    def backward(given: Sequence[Tensor]) -> list[Tensor | None]:
        return [ops.check(given[-1], ops.zeros([], "bool"), message)]

    return _core.custom_vjp(list, backward, [x])[0]


def gate(x: Tensor) -> list[Tensor]:
    """`x` and a token. The gradient of `x` is zero, even for a NaN, where the token's is."""

    def backward(given: Sequence[Tensor]) -> list[Tensor | None]:
        return [ops.where(ops.greater(given[-1], 0), given[-2], 0)]

    return _core.custom_vjp(lambda given: [given[0], ops.zeros([], "f32")], backward, [x])


def keep_gradient(old: Tensor, new: Tensor) -> Tensor:
    """The value of `new`, whose gradient goes to `old`."""
    operands = [old, ops.stop_gradient(as_type(new, old.dtype))]
    return _core.custom_vjp(lambda both: both[1:], lambda given: [given[-1], None], operands)[0]
