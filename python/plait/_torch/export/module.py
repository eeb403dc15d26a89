import itertools
import keyword
import re
from typing import Any

import numpy as np
import torch

from plait import _core
from plait._arrays import TensorType, to_ndarray
from plait._error import Error
from plait._torch.export import linalg, ops, subgraphs

_U32_MASK = 0xFFFFFFFF


def _types(values: list[_core.ValueView]) -> list[TensorType]:
    return [TensorType(*value.type()) for value in values]


def _as_tensor(array: _core.Array) -> Any:
    copy = to_ndarray(array)
    if array.type()[0] == "bf16":
        return torch.from_numpy(copy.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(copy).to(ops.held_dtype(array.type()[0]))


class _Builder:
    def __init__(self) -> None:
        self._root = torch.nn.Module()
        self._graph = torch.fx.Graph()
        self._tracer = torch.fx.proxy.GraphAppendingTracer(self._graph)
        self._device_marker: Any = None

    def build(self, core: _core.Graph, is_outermost: bool) -> Any:
        view = _core.GraphView(core)
        inputs = [self._placeholder(name) for name, _, _ in core.inputs()]
        values = [
            x.long() if dtype == "u32" else x
            for x, (_, dtype, _) in zip(inputs, core.inputs(), strict=True)
        ]
        outputs = self._inline(view, values)
        if is_outermost:
            types = _types(view.outputs())
            outputs = [
                y.to(torch.uint32) if dtype == "u32" else y
                for y, (dtype, _) in zip(outputs, types, strict=True)
            ]
        nodes = tuple(y.node for y in outputs)
        self._graph.output(nodes[0] if is_outermost and len(nodes) == 1 else nodes)
        return torch.fx.GraphModule(self._root, self._graph)

    def _placeholder(self, name: str) -> Any:
        """The name becomes Python source, in which it must not hide another."""
        word = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
        if not word[:1].isalpha() or keyword.iskeyword(word) or word == "self":
            word = f"input_{word}"
        node = self._graph.placeholder(word)
        node.target = node.name  # which is unique
        return torch.fx.Proxy(node, self._tracer)

    def _buffer(self, kind: str, tensor: Any) -> Any:
        name = f"{kind}{len(self._graph.nodes)}"
        self._root.register_buffer(name, tensor)
        return torch.fx.Proxy(self._graph.get_attr(name), self._tracer)

    def _like(self) -> Any:
        if self._device_marker is None:
            self._device_marker = self._buffer("device", torch.empty(0))
        return self._device_marker

    def _inline(self, view: _core.GraphView, inputs: list[Any]) -> list[Any]:
        values = list(inputs)
        for node in view.nodes():
            before = len(self._graph.nodes)
            values += self._results(node, [values[operand.index()] for operand in node.operands()])
            for made in itertools.islice(
                reversed(self._graph.nodes), len(self._graph.nodes) - before
            ):
                made.meta.setdefault("plait", {"op": node.op(), "scope": node.scope()})
                if node.file() and not made.stack_trace:
                    made.stack_trace = (
                        f'  File "{node.file()}", line {node.line()}, in {node.op()}\n    \n'
                    )
        return [values[output.index()] for output in view.outputs()]

    def _results(self, node: _core.NodeView, operands: list[Any]) -> list[Any]:
        op, types = node.op(), _types(node.results())
        attributes: dict[str, Any] = node.attributes()
        if op in ops.RULES:
            site = ops.Site(attributes, _types(node.operands()), types[0], self._like)
            result = ops.RULES[op](site, *operands)
            return [result & _U32_MASK if types[0].dtype == "u32" else result]
        if op in linalg.RULES:
            factors = linalg.RULES[op](*operands, **attributes)
            return [factors[i] for i in range(len(types))]
        if op == "constant":
            return [self._buffer("constant", _as_tensor(attributes["value"]))]
        if op == "barrier" or attributes.get("ranks") == 1:
            return operands
        if op in ("checkpoint", "composite"):
            return self._inline(_core.GraphView(attributes["body"]), operands)
        if op == "scan" and attributes["length"] == 0:
            empty = [
                self._like().new_empty(shape, dtype=ops.held_dtype(dtype))
                for dtype, shape in types[attributes["carries"] :]
            ]
            return [*operands[: attributes["carries"]], *empty]
        name = f"{op}{len(self._graph.nodes)}"
        self._root.add_module(name, _module_of(node, attributes))
        results = self._tracer.create_proxy("call_module", name, tuple(operands), {})
        return [results[i] for i in range(len(types))]


def _module_of(node: _core.NodeView, attributes: dict[str, Any]) -> Any:
    given = {
        name: _Builder().build(value, is_outermost=False)
        if isinstance(value, _core.Graph)
        else value
        for name, value in attributes.items()
    }
    match node.op():
        case "cond":
            return subgraphs.Cond(**given)
        case "scan":
            return subgraphs.Scan(**given)
        case "while_loop":
            return subgraphs.WhileLoop(**given)
        case "custom_vjp" | "custom_jvp" as op:
            return subgraphs.CustomRule(**given, is_vjp=op == "custom_vjp")
    place = f"{node.file()}:{node.line()}: " if node.file() else ""
    raise Error(f"{place}to_torch: PyTorch has no counterpart of {node.op()}.")


def to_torch(core: _core.Graph) -> Any:
    simple = _core.decompose_all_but(core, ops.WHOLE)
    simple = _core.decompose_all_but(_core.with_lapack_calls(simple), ops.WHOLE)
    return _Builder().build(simple, is_outermost=True)
