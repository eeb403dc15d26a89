"""A graph's nodes and values, read-only."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from plait import _core
from plait._arrays import TensorType, to_ndarray

# Makes the public graph of a subgraph. Graph's module imports this one.
GraphOf = Callable[[_core.Graph], Any]
View = TypeVar("View", _core.ValueView, _core.NodeView)


class _Viewed(Generic[View]):
    """Equal to any other of the same place in the same graph."""

    __slots__ = ("_graph_of", "_view")

    def __init__(self, view: View, graph_of: GraphOf) -> None:
        self._view: View = view
        self._graph_of = graph_of

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._view.is_same(other._view)

    def __hash__(self) -> int:
        return self._view.index()


class Value(_Viewed[_core.ValueView]):
    """An input of a graph, or a result of one of its nodes."""

    __module__ = "plait"
    __slots__ = ()

    @property
    def index(self) -> int:
        """The 7 of %7 in the text form. The inputs come first."""
        return self._view.index()

    @property
    def type(self) -> TensorType:
        return TensorType(*self._view.type())

    @property
    def producer(self) -> "Node | None":
        """None for an input."""
        node = self._view.producer()
        return None if node is None else Node(node, self._graph_of)

    @property
    def users(self) -> tuple["Node", ...]:
        """The nodes that read it, in order, each once."""
        return tuple(Node(node, self._graph_of) for node in self._view.users())

    @property
    def is_output(self) -> bool:
        return self._view.is_output()

    @property
    def number(self) -> bool | int | float | None:
        """Its value, if it is a number like the 2 in `x * 2`."""
        return self._view.number()

    def __repr__(self) -> str:
        node = self.producer
        origin = "an input" if node is None else f"from node {node.index} ({node.op})"
        return f"<plait.Value {self.type}, {origin}>"


class Node(_Viewed[_core.NodeView]):
    """One op of a graph. Ops and attributes have the names that the text form shows."""

    __module__ = "plait"
    __slots__ = ()

    @property
    def index(self) -> int:
        """Its position in `Graph.nodes`."""
        return self._view.index()

    @property
    def op(self) -> str:
        return self._view.op()

    @property
    def operands(self) -> tuple[Value, ...]:
        return tuple(Value(value, self._graph_of) for value in self._view.operands())

    @property
    def results(self) -> tuple[Value, ...]:
        return tuple(Value(value, self._graph_of) for value in self._view.results())

    @property
    def users(self) -> tuple["Node", ...]:
        """The nodes that read any of its results, in order, each once."""
        users = {user for result in self.results for user in result.users}
        return tuple(sorted(users, key=lambda user: user.index))

    @property
    def attributes(self) -> dict[str, Any]:
        """A list is a tuple, a constant is a copy in a NumPy array, and a body is a Graph."""
        return {name: self._public(value) for name, value in self._view.attributes().items()}

    @property
    def pinned(self) -> bool:
        """Whether an autocast scope has decided its types."""
        return self._view.pinned()

    @property
    def file(self) -> str:
        """The user's source, or "" if it is unknown."""
        return self._view.file()

    @property
    def line(self) -> int:
        return self._view.line()

    @property
    def scope(self) -> str:
        return self._view.scope()

    @property
    def made_by(self) -> str:
        """The rewrite that made it, or ""."""
        return self._view.made_by()

    def __repr__(self) -> str:
        operands = ", ".join(str(value.type) for value in self.operands)
        results = ", ".join(str(value.type) for value in self.results)
        return f"<plait.Node {self.index}: {self.op}({operands}) -> {results}>"

    def _public(self, value: object) -> object:
        if isinstance(value, _core.Graph):
            return self._graph_of(value)
        return to_ndarray(value) if isinstance(value, _core.Array) else value
