"""The fixture `plait_golden`. pytest finds it wherever the package is installed."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest

from plait import _arrays, _core
from plait._graph import Graph
from plait._trees import Outputs

_FLAG = "--plait-update-golden"


class Golden:
    def __init__(self, test: Path, name: str, updates: bool) -> None:
        self._folder = test.parent
        self._stem = f"golden/{test.stem}/{re.sub(r'[^-.A-Za-z0-9_=]+', '_', name).rstrip('_')}"
        self._updates = updates
        self._count = 0

    def __call__(
        self,
        value: Any,
        path: str | Path | None = None,
        *,
        rtol: float | None = None,
        atol: float | None = None,
    ) -> None:
        """Fails the test unless the file holds `value`: a graph, a text, an array, or named arrays.

        A relative `path` starts at the test's folder. By default it is in golden/, and named after
        the test.
        """
        __tracebackhide__ = True
        subject = _subject(value)
        if path is None:
            self._count += 1
            number = f".{self._count}" if self._count > 1 else ""
            path = self._stem + number + (".safetensors" if isinstance(subject, dict) else ".txt")
        file = self._folder / path
        if problem := _core.check_golden(file, subject, rtol, atol, self._updates):
            advice = (
                ""
                if self._updates
                else f"If the change is meant, run pytest {_FLAG}, and read the files."
            )
            pytest.fail(f"The value is compared with {file}, {problem}{advice}")


def _subject(value: Any) -> _core.Graph | str | dict[str, _core.Array]:
    if isinstance(value, Graph | str):
        return value if isinstance(value, str) else value._core
    if isinstance(value, Outputs):
        value = dict(zip(value.names, value, strict=True))
    named = value if isinstance(value, Mapping) else {"": value}
    return {name: _arrays.to_array(array) for name, array in named.items()}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        _FLAG,
        action="store_true",
        help="write the files of plait_golden that are missing or differ",
    )


@pytest.fixture  # type: ignore[untyped-decorator]
def plait_golden(request: pytest.FixtureRequest) -> Golden:
    """Compares a graph, a text or arrays with a golden file."""
    name = request.node.nodeid.partition("::")[2]
    return Golden(request.path, name, request.config.getoption(_FLAG))
