"""Complex tensors and arrays, which a graph takes and gives as real ones with a last axis of 2."""

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait._arrays import TensorType, torch_tensor_class
from plait._core import same_shape
from plait._error import Error
from plait._trees import is_within


def as_pairs(value: Any) -> Any:
    """A view if there can be one. What is not complex stays as it is."""
    if isinstance(value, torch_tensor_class()):
        is_dense = value.layout is sys.modules["torch"].strided
        if value.is_complex() and is_dense:
            return sys.modules["torch"].view_as_real(value.detach().resolve_conj())
    elif isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "c":
        array = np.asanyarray(value)
        return array[..., None].view(array.real.dtype)
    return value


def from_pairs(pairs: Any) -> Any:
    if isinstance(pairs, np.ndarray):
        return pairs.view(np.result_type(pairs, np.complex64))[..., 0]
    # Autograd lets nobody write into a view that a Function returns.
    return sys.modules["torch"].view_as_complex(pairs).detach()


@dataclass(frozen=True)
class ComplexNames:
    """The inputs and outputs of a graph that were complex in the function that it came from."""

    inputs: frozenset[str] = frozenset()
    outputs: frozenset[str] = frozenset()

    def has_input(self, name: str) -> bool:
        """Also true of what transforms derive from a complex value."""
        kind, _, rest = name.partition(".")
        return (
            name in self.inputs
            or (kind == "tangent" and self.has_input(rest))
            or (kind == "cotangent" and self.has_output(rest))
        )

    def has_output(self, name: str) -> bool:
        kind, _, rest = name.partition(".")
        return (
            name in self.outputs
            or (kind == "tangent" and self.has_output(rest))
            or (kind == "grad" and self.has_input(rest))
        )

    def positions(
        self, inputs: Mapping[str, TensorType], outputs: Mapping[str, TensorType]
    ) -> tuple[list[int], list[int]]:
        return _positions(inputs, self.has_input), _positions(outputs, self.has_output)

    def check_axes(self, transform: str, axes: Iterable[tuple[str, int | None]]) -> None:
        """From the end, an axis would count the parts too."""
        names = self.inputs | self.outputs | {f"grad.{name}" for name in self.inputs}
        for tree, axis in axes:
            if axis is not None and axis < 0 and any(is_within(name, [tree]) for name in names):
                raise Error(f"{transform}: '{tree}' is complex. Count its axis from the start.")


def _positions(types: Mapping[str, TensorType], is_complex: Callable[[str], bool]) -> list[int]:
    """A user's pass may have given a name to something else."""
    return [
        position
        for position, (name, (dtype, shape)) in enumerate(types.items())
        if is_complex(name) and dtype in ("f32", "f64") and same_shape(shape[-1:], [2])
    ]
