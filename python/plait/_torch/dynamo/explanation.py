"""Which parts of a compiled call ran in PyTorch."""

import contextlib
import contextvars
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple


class Fallback(NamedTuple):
    op: str
    location: str  # "file:line"
    reason: str


@dataclass
class Explanation:
    """Of one call. Code between Dynamo's graphs is left out: see `TORCH_LOGS=graph_breaks`."""

    programs: int = 0  # how many times Plait ran
    fallbacks: list[Fallback] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"Plait ran {self.programs} program(s), and PyTorch {len(self.fallbacks)} op(s)."]
        for one in dict.fromkeys(self.fallbacks):
            count = self.fallbacks.count(one)
            times = f", {count} times" if count > 1 else ""
            lines.append(f"  {one.op} at {one.location}{times}: {one.reason}")
        return "\n".join(lines)


_current: contextvars.ContextVar[Explanation | None] = contextvars.ContextVar("plait", default=None)


@contextlib.contextmanager
def recording() -> Iterator[Explanation]:
    explanation = Explanation()
    token = _current.set(explanation)
    try:
        yield explanation
    finally:
        _current.reset(token)


def record(programs: int = 0, fallbacks: Iterable[Fallback] = ()) -> None:
    if explanation := _current.get():
        explanation.programs += programs
        explanation.fallbacks += fallbacks
