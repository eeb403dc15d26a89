"""The structural difference between two graphs."""

from plait import _core
from plait._error import Error
from plait._graph import Graph


class Diff:
    """What `diff` found. It is false if the graphs are the same."""

    __module__ = "plait"

    def __init__(self, core: _core.GraphDiff) -> None:
        self._core = core

    def text(self, *, color: bool = False) -> str:
        """The lines that differ and then a count of them, as `plait diff` prints them."""
        return self._core.text(color)

    def json(self) -> str:
        return self._core.json()

    def __bool__(self) -> bool:
        return not self._core.empty()

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return self.text() or "<plait.Diff of equal graphs>"


def diff(before: Graph, after: Graph) -> Diff:
    """Source lines, scopes and the order of nodes do not count, nor do bound arguments."""
    for graph in (before, after):
        if not isinstance(graph, Graph):
            raise Error(f"diff takes two graphs, but got a {type(graph).__name__}.")
    return Diff(_core.diff(before._core, after._core))
