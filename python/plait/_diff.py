"""The structural difference between two graphs."""

from plait import _core
from plait._drawing import notebook_frame
from plait._error import Error
from plait._graph import Graph


class Diff:
    """What `diff` found. It is false if the graphs are the same."""

    __module__ = "plait"

    def __init__(self, core: _core.GraphDiff, num_nodes: int) -> None:
        self._num_nodes = num_nodes
        self._core = core

    def text(self, *, color: bool = False) -> str:
        """The lines that differ and then a count of them, as `plait diff` prints them."""
        return self._core.text(color, summary=False)

    def summary(self) -> str:
        """How many nodes of each op were added, removed and changed."""
        return self._core.text(color=False, summary=True)

    def html(self) -> str:
        """A page that draws both graphs as one. A notebook shows it too."""
        return self._core.html()

    def json(self) -> str:
        return self._core.json()

    def _repr_html_(self) -> str | None:
        return notebook_frame(self.html, self._num_nodes) if self else None

    def __bool__(self) -> bool:
        return not self._core.empty()

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return self.text() or "<plait.Diff of equal graphs>"


def diff(before: Graph, after: Graph, *, scope: str | None = None) -> Diff:
    """Source lines, scopes and the order of nodes do not count, nor do bound arguments.

    With a `scope`, only the changes to the nodes in it do.
    """
    for graph in (before, after):
        if not isinstance(graph, Graph):
            raise Error(f"diff takes two graphs, but got a {type(graph).__name__}.")
    whole = _core.diff(before._core, after._core)
    num_nodes = before._core.num_nodes() + after._core.num_nodes()
    return Diff(whole if scope is None else whole.within_scope(scope), num_nodes)
