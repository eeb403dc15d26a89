"""Passes that are written in Python."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from plait import _core
from plait._arrays import TensorType
from plait._capture import as_tensors, example_type
from plait._core import Tensor
from plait._error import Error
from plait._graph import Graph
from plait._nodes import Node


def _name_of(function: object, name: str | None) -> str:
    return name or getattr(function, "__name__", "pass").strip("<>")


class Pass:
    """A function from graph to graph, with a name for pipelines. It works as a decorator."""

    __module__ = "plait"

    def __init__(self, function: Callable[..., Any], *, name: str | None = None) -> None:
        self.name = _name_of(function, name)
        self._function = function

    def __call__(self, graph: Graph) -> Graph:
        return graph.rewrite(self)

    def __repr__(self) -> str:
        return f"<plait.Pass {self.name}>"

    def _bind(self, graph: Graph) -> _core.Pass:
        """For one pipeline. A lasting one would hide the function from the garbage collector."""

        def apply(core: _core.Graph) -> _core.Graph:
            result = self._function(graph._with(core))
            if not isinstance(result, Graph):
                raise Error(
                    f"the pass '{self.name}' must give a graph, not a {type(result).__name__}."
                )
            return result._core

        return _core.graph_pass(self.name, apply)


class _NodePass(Pass):
    def _bind(self, graph: Graph) -> _core.Pass:
        def rule(node: _core.NodeView, operands: Sequence[Tensor]) -> list[Tensor]:
            results = self._function(Node(node, Graph), *operands)
            return [] if results is None else as_tensors(results, f"the pass '{self.name}'")

        return _core.node_pass(self.name, rule)


class _PatternPass(Pass):
    def __init__(
        self,
        pattern: Callable[..., Any],
        replacement: Callable[..., Any],
        examples: dict[str, TensorType],
        name: str | None,
    ) -> None:
        super().__init__(replacement, name=name)
        self._pattern = pattern
        self._examples = [(key, *type_) for key, type_ in examples.items()]

    def _bind(self, graph: Graph) -> _core.Pass:
        def of_a_list(formula: Callable[..., Any]) -> Callable[[Sequence[Tensor]], Tensor]:
            return lambda tensors: as_tensors([formula(*tensors)], f"the pass '{self.name}'")[0]

        return _core.pattern_pass(
            self.name, of_a_list(self._pattern), of_a_list(self._function), self._examples
        )


def node_pass(rule: Callable[..., Any], *, name: str | None = None) -> Pass:
    """A pass that calls `rule(node, *operands)` for each node, those of subgraphs too.

    The rule gives a tensor of the same type for each result of the node, or None to keep it. This
    works as a decorator.
    """
    return _NodePass(rule, name=name)


def pattern_pass(
    pattern: Callable[..., Any],
    replacement: Callable[..., Any],
    *examples: object,
    name: str | None = None,
) -> Pass:
    """A pass that puts `replacement` wherever a graph computes `pattern`.

    Both take the same tensors and give one. `examples` are types or arrays for which `pattern` can
    be traced, by default f32 scalars. A match may have other shapes and float types.
    """
    parameters = inspect.signature(pattern).parameters.values()
    examples = examples or tuple(
        TensorType("f32", ()) for each in parameters if each.default is each.empty
    )
    types = {}
    for position, example in enumerate(examples):
        if (type_ := example_type(example)) is None:
            raise Error(
                f"pattern_pass: an example must be a TensorType or an array, not {example!r}."
            )
        types[f"arg{position}"] = type_
    return _PatternPass(pattern, replacement, types, name)
