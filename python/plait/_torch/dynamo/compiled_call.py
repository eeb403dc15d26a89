"""A captured call that runs as Plait programs, and looks to PyTorch like the call itself."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from plait._core import Dim
from plait._error import Error
from plait._graph import Graph
from plait._torch import internals
from plait._torch.capture.call import Captured
from plait._torch.dynamo import gates
from plait._torch.ir.nodes import (
    Node,
    Site,
    Special,
    Type,
    View,
    is_differentiable,
    size_of,
    type_of,
)
from plait._torch.ir.pairs import complex_names
from plait._torch.ir.patterns import fuse_patterns
from plait._torch.ir.sizes import value_of
from plait._torch.ir.trees import map_tensors
from plait._torch.lowering.builder import KEY_NAME, build_graph
from plait._torch.overlap import written_and_shared
from plait._torch.tracing.aliasing import Variable
from plait._torch.tracing.recorder import has_tangent
from plait._torch.tracing.symbols import SYMBOLIC_TYPES


class UnfitInputs(Exception):
    """These arguments need PyTorch itself, and nothing has run."""


class CompiledCall:
    """A program computes the tensors that own memory. PyTorch makes the views of them."""

    def __init__(self, captured: Captured, ends_with_grad: bool) -> None:
        result = map_tensors(captured.result, "out", lambda name, _: _Output(name))
        self._result = internals.map_only(SYMBOLIC_TYPES, _returned_size, result)
        self._ends_with_grad = ends_with_grad
        if captured.flags.inputs_set or any(
            node.requires_grad and not node.has_gradient for node in captured.outputs.values()
        ):
            raise Error("the plait backend cannot compile a change of requires_grad.")
        self._inputs = [captured.variables[name] for name in captured.inputs]
        # Such as those with a static address, which Dynamo keeps in its graph.
        self._outside = [x.outside for x in captured.inputs.values() if x.outside is not None]
        self._written = [captured.variables[name] for name in captured.updates]
        self._chains = {name: captured.variables[name].chain() for name in captured.outputs}
        owners = dict.fromkeys(chain[-1] for chain in self._chains.values())
        self._computed = [x for x in owners if x not in self._inputs] + self._written
        self._results = [variable.read() for variable in self._computed]
        has_work = self._results or captured.checks or captured.refusals
        self._passes = _Passes(captured, self._results) if has_work else None
        self._pinned = captured.outside.take_pinned()

    def compile(self, options: dict[str, Any]) -> None:
        if self._passes:
            self._passes.compile(options)

    def is_stale(self) -> bool:
        return any(value.has_changed() for value in self._pinned)

    def __call__(self, arguments: Sequence[Any], sizes: Mapping[str, int]) -> Any:
        tensors = [*arguments, *self._outside]
        if any(map(has_tangent, tensors)):
            raise UnfitInputs("an input of its graph has a forward-mode tangent")
        values = dict(zip(self._inputs, tensors, strict=True))
        if self._written and written_and_shared(values, self._written):
            raise UnfitInputs("its graph writes into an input that shares memory with another")
        if any(values[variable].is_conj() for variable in self._written):
            raise UnfitInputs("its graph writes into a lazily conjugated input")
        with torch.enable_grad():  # the programs have the call's own `no_grad` in them
            results = self._passes(tensors, sizes)[: len(self._results)] if self._passes else ()
            for variable, node, result in zip(self._computed, self._results, results, strict=True):
                if variable in values:
                    _write(values[variable], result)
                else:
                    values[variable] = _with_layout(result, node.type.at(sizes))
            outputs = {name: _viewed(values[c[-1]], c, sizes) for name, c in self._chains.items()}
        torch.set_grad_enabled(self._ends_with_grad)
        return internals.map_only(
            (_Output, Dim),
            lambda x: value_of(x, sizes) if isinstance(x, Dim) else outputs[x.name],
            self._result,
        )


def _returned_size(number: Any) -> Any:
    size = size_of(number) if isinstance(number, torch.SymInt) else None
    if size is None:
        raise Error("the plait backend cannot return a number that only a run knows.")
    return size


class _Output:
    def __init__(self, name: str) -> None:
        self.name = name


def _write(target: Any, value: Any) -> None:
    owner = internals.base_of(target)
    with torch.set_grad_enabled(not (owner.is_leaf and owner.requires_grad)):
        target.copy_(value)


def _with_layout(tensor: Any, type: Type) -> Any:
    """The code after a graph break was traced with these strides, and may `view` them."""
    strides = zip(type.shape, type.stride, tensor.stride(), strict=True)
    if tensor.device == type.device and all(n < 2 or a == b for n, a, b in strides):
        return tensor
    return type.make().copy_(tensor)


def _viewed(tensor: Any, chain: list[Variable], sizes: Mapping[str, int]) -> Any:
    for link in reversed(chain):
        if link.view is not None:
            with torch.set_grad_enabled(link.view.site.grad_enabled):
                tensor = View.of(link.view)(tensor, sizes)
    return tensor


class _Passes:
    """The forward program, and the backward one if a result needs a gradient."""

    def __init__(self, captured: Captured, results: list[Node]) -> None:
        if not results:  # The checks need a value to stand on.
            nothing = torch.zeros((), device="cpu")
            results = [Node(Special.CONSTANT, [nothing], type_of(nothing), Site())]
        self.results = results
        outputs = {f"out.{i}": node for i, node in enumerate(results)}
        fuse_patterns(results)  # which would not see through a gate
        served = gates.results_served(results)
        if presence := gates.add_gates(served, len(results)):
            outputs["presence"] = presence
        # One run gives all outputs, so it is enough that one has the checks.
        core, self.inputs = build_graph(captured, outputs, checks_all=False)
        self._is_input = [name in self.inputs for name in captured.inputs]
        graph = Graph(core, complex_names=complex_names(self.inputs, outputs))
        devices = [node.type.device for node in (*self.inputs.values(), *results)]
        self.device = max(devices, key=lambda device: device.type != "cpu")
        # For each input that gets a gradient, the results that it comes from.
        self.wrt = {name: served[node] for name, node in self.inputs.items() if node in served}
        self._draws = KEY_NAME in graph.inputs
        self.num_outputs, self.has_gates = len(outputs), presence is not None
        self._graphs = graph.vjp(self.wrt) if self.wrt else (graph, None)

    def compile(self, options: dict[str, Any]) -> None:
        forward, backward = self._graphs
        self.forward = forward.compile(self.device, **options)
        self.backward = backward.compile(self.device, **options) if backward else None

    def __call__(self, tensors: Sequence[Any], sizes: Mapping[str, int]) -> Any:
        tensors = list(itertools.compress(tensors, self._is_input))
        if self._draws:  # From the device's generator, so that its seed and state hold.
            key = torch.randint(-(2**31), 2**31, [2], dtype=torch.int32, device=self.device)
            tensors.append(key.view(torch.uint32))
        return (
            _Function.apply((self, sizes), *tensors)
            if self.backward
            else self.forward._run(tensors)
        )


@functools.lru_cache(256)
def _as_floats(flags: tuple[bool, ...], device: Any) -> Any:
    """A copy to a GPU at each call would wait for its stream."""
    return torch.tensor(flags, dtype=torch.float32, device=device)


class _Function(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, call: tuple[_Passes, Mapping[str, int]], *tensors: Any) -> Any:
        passes, context.sizes = call
        outputs = passes.forward._run(tensors)
        results = outputs[: len(passes.results)]
        context.passes = passes
        context.set_materialize_grads(False)
        context.save_for_backward(*outputs[passes.num_outputs :])
        context.mark_non_differentiable(
            *(x for x, node in zip(results, passes.results, strict=True) if not node.has_gradient)
        )
        return tuple(results)

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> Any:
        if torch.is_grad_enabled():
            raise Error("the plait backend has no second derivatives. A graph from from_torch has.")
        if any(x is not None and has_tangent(x) for x in cotangents):
            raise Error("the plait backend has no forward-mode AD, and a cotangent has a tangent.")
        passes = context.passes
        is_present = tuple(x is not None for x in cotangents)
        given = [
            torch.zeros(
                node.type.at(context.sizes).shape, dtype=node.type.dtype, device=passes.device
            )
            if x is None
            else x
            for x, node in zip(cotangents, passes.results, strict=True)
            if is_differentiable(node.type.dtype)
        ]
        if passes.has_gates:
            given.append(_as_floats(is_present, passes.device))
        found = passes.backward._run([*context.saved_tensors, *given])
        gradients = dict(zip(passes.backward.outputs, found, strict=True))
        by_input = [
            gradients[f"grad.{name}"].to(node.type.device)
            if any(is_present[position] for position in passes.wrt.get(name, ()))
            else None
            for name, node in passes.inputs.items()
        ]
        return None, *by_input, *[None] * (len(context.needs_input_grad) - 1 - len(by_input))
