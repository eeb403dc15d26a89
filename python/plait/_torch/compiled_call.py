"""A captured call that runs as Plait programs, and looks to PyTorch like the call itself."""

from collections.abc import Sequence
from typing import Any

import torch

from plait._arrays import make_key
from plait._error import Error
from plait._graph import Graph
from plait._torch.aliasing import Variable
from plait._torch.builder import KEY_NAME, build_graph
from plait._torch.capture import Captured
from plait._torch.nodes import Node, Type, View, in_order
from plait._torch.trees import map_tensors


class CompiledCall:
    """A program computes the tensors that own memory. PyTorch makes the views of them."""

    def __init__(self, captured: Captured, ends_with_grad: bool, options: dict[str, Any]) -> None:
        self._result = map_tensors(captured.result, "out", lambda name, _: _Output(name))
        self._ends_with_grad = ends_with_grad
        self._inputs = [captured.variables[name] for name in captured.inputs]
        self._written = [captured.variables[name] for name in captured.updates]
        self._chains = {name: captured.variables[name].chain() for name in captured.outputs}
        owners = dict.fromkeys(chain[-1] for chain in self._chains.values())
        self._computed = [x for x in owners if x not in self._inputs] + self._written
        self._results = [variable.read() for variable in self._computed]
        self._passes = _Passes(captured.inputs, self._results, options) if self._results else None

    def __call__(self, tensors: Sequence[Any]) -> Any:
        values = dict(zip(self._inputs, tensors, strict=True))
        for variable in self._written:
            _check_unshared(values[variable], [x for v, x in values.items() if v is not variable])
        with torch.enable_grad():  # the programs have the call's own `no_grad` in them
            results = self._passes(tensors) if self._passes else ()
            for variable, node, result in zip(self._computed, self._results, results, strict=True):
                if variable in values:
                    _write(values[variable], result)
                else:
                    values[variable] = _with_layout(result, node.type)
            outputs = {name: _viewed(values[c[-1]], c) for name, c in self._chains.items()}
        torch._C._set_grad_enabled(self._ends_with_grad)
        return torch.utils._pytree.tree_map_only(_Output, lambda x: outputs[x.name], self._result)


class _Output:
    def __init__(self, name: str) -> None:
        self.name = name


def _byte_range(x: Any) -> range:
    last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return range(x.data_ptr(), x.data_ptr() + (last + 1) * x.element_size() * (x.numel() > 0))


def _check_unshared(written: Any, others: list[Any]) -> None:
    storage = written.untyped_storage().data_ptr()
    for other in others:
        if other.untyped_storage().data_ptr() == storage:
            a, b = _byte_range(written), _byte_range(other)
            if max(a.start, b.start) < min(a.stop, b.stop):
                raise Error(
                    "the plait backend: the function writes into an input that shares memory with "
                    "another.\nPass a clone of one."
                )


def _write(target: Any, value: Any) -> None:
    owner = target if target._base is None else target._base
    with torch.set_grad_enabled(not (owner.is_leaf and owner.requires_grad)):
        target.copy_(value)


def _with_layout(tensor: Any, type: Type) -> Any:
    """The code after a graph break was traced with these strides, and may `view` them."""
    strides = zip(type.shape, type.stride, tensor.stride(), strict=True)
    if tensor.device == type.device and all(n < 2 or a == b for n, a, b in strides):
        return tensor
    return type.make().copy_(tensor)


def _viewed(tensor: Any, chain: list[Variable]) -> Any:
    for link in reversed(chain):
        if link.view is not None:
            with torch.set_grad_enabled(link.view.site.grad_enabled):
                tensor = View.of(link.view)(tensor)
    return tensor


class _Passes:
    """The forward program, and the backward one if a result needs a gradient."""

    def __init__(self, inputs: dict[str, Node], results: list[Node], options: Any) -> None:
        graph = Graph(build_graph(inputs, {f"out.{i}": node for i, node in enumerate(results)}))
        devices = [node.type.device for node in (*inputs.values(), *results)]
        device = max(devices, key=lambda device: device.type != "cpu")
        reached = set(in_order(results, operands=_differentiated_operands))
        wrt = [name for name, node in inputs.items() if node.has_gradient and node in reached]
        self._draws = KEY_NAME in graph.inputs
        self.inputs, self.wrt, self.results = inputs, wrt, results
        self.backward = None
        if wrt:
            graph, backward = graph.vjp(wrt)
            self.backward = backward.compile(device, **options)
        self.forward = graph.compile(device, **options)

    def __call__(self, tensors: Sequence[Any]) -> Any:
        if self._draws:
            seed = int(torch.randint(2**63 - 1, (), device="cpu"))  # so torch.manual_seed holds
            tensors = [*tensors, torch.from_numpy(make_key(seed))]
        return _Function.apply(self, *tensors) if self.backward else self.forward._run(tensors)


def _differentiated_operands(node: Node) -> list[Node]:
    return node.operands() if node.has_gradient else []


class _Function(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, passes: _Passes, *tensors: Any) -> Any:
        outputs = passes.forward._run(tensors)
        results = outputs[: len(passes.results)]
        context.passes = passes
        context.save_for_backward(*outputs[len(results) :])
        context.mark_non_differentiable(
            *(x for x, node in zip(results, passes.results, strict=True) if not node.has_gradient)
        )
        return tuple(results)

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> Any:
        if torch.is_grad_enabled():
            raise Error("the plait backend has no second derivatives. A graph from from_torch has.")
        passes = context.passes
        floats = [x for x in cotangents if x is not None and x.is_floating_point()]
        found = passes.backward._run([*context.saved_tensors, *floats])
        gradients = dict(zip(passes.backward.outputs, found, strict=True))
        by_input = [
            gradients[f"grad.{name}"].to(node.type.device) if name in passes.wrt else None
            for name, node in passes.inputs.items()
        ]
        return None, *by_input, *[None] * (len(context.needs_input_grad) - 1 - len(by_input))
