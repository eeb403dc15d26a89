"""Traces the decomposition of an op that has no converter, or none for its arguments."""

import contextlib
from dataclasses import dataclass, replace
from typing import Any

import torch

from plait._core import Dim
from plait._torch.converters.registry import Unsupported
from plait._torch.decompositions import decomposition_of
from plait._torch.decompositions.complex_numbers import complex_decomposition_of
from plait._torch.ir.nodes import Node, Type, map_leaves
from plait._torch.ir.pairs import meets_complex
from plait._torch.ir.trees import tensors_in
from plait._torch.tracing.interception import Interceptor
from plait._torch.tracing.recorder import Recorder, checked


@dataclass
class Expansion:
    inputs: list[Node]  # one for each of the op's operands
    results: list[Node]


class Expansions:
    """Tracing is slow, and the layers of a model repeat."""

    def __init__(self) -> None:
        self._traced: dict[str, Expansion] = {}

    @staticmethod
    def has(op: Any) -> bool:
        return decomposition_of(op) is not None

    def of(self, node: Node, widens: bool) -> Expansion:
        """With `widens`, half operands come as f32."""
        is_real = not meets_complex(node)
        decomposition = (decomposition_of if is_real else complex_decomposition_of)(node.op)
        if decomposition is None:
            raise Unsupported if is_real else Unsupported("for complex numbers")

        def type_of_operand(operand: Node) -> Type:
            type: Type = operand.type
            is_half = type.dtype in (torch.float16, torch.bfloat16)
            return replace(type, dtype=torch.float32) if widens and is_half else type

        def given(operand: Node) -> _Operand:
            return _Operand(type_of_operand(operand))

        arguments = map_leaves((node.args, node.kwargs), Node, given)
        half = None if widens else node.site.autocast or None
        key = repr((node.op, arguments, half))
        if key not in self._traced:
            device = (node.type[0] if isinstance(node.type, list) else node.type).device
            self._traced[key] = _trace(decomposition, arguments, device.type, half)
        return self._traced[key]


@dataclass
class _Operand:
    type: Type


def _trace(decomposition: Any, arguments: Any, device: str, half: Any) -> Expansion:
    recorder = Recorder()
    inputs: list[Node] = []

    def traced(operand: _Operand) -> Any:
        node, tensor = recorder.new_input(operand.type, "an operand.")
        inputs.append(node)
        return tensor

    def call() -> list[Node]:
        args, kwargs = map_leaves(arguments, _Operand, traced)
        args = map_leaves(args, Type, lambda type: type.make())
        args, kwargs = map_leaves((args, kwargs), Dim, recorder.sizes.integer)
        with (
            torch.enable_grad(),
            torch.autocast(device, half) if half else contextlib.nullcontext(),
        ):
            result = decomposition(*args, **kwargs)
        if result is NotImplemented:
            raise Unsupported
        return [checked(recorder.value_of(x), recorder.checks) for x in tensors_in(result)]

    try:
        return Expansion(inputs, recorder.run(call, Interceptor(recorder)))
    except (RuntimeError, AssertionError) as error:
        raise Unsupported("PyTorch's decomposition of it cannot be traced") from error
