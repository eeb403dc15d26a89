"""Fitting autocast to an error budget."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Unpack

from plait import _core
from plait._arrays import dtype_name
from plait._checks import RunOptions, bound_samples
from plait._graph import Graph, Names, _names


class TunedPolicy:
    """Use it as `graph.autocast(tuned.dtype, policy=tuned.policy)`."""

    __module__ = "plait"

    def __init__(self, core: _core.TunedPolicy) -> None:
        self.dtype = core.autocast.dtype()
        self.policy = core.autocast.policy()
        self.error = core.error  # the worst over the samples
        self.microseconds = core.microseconds
        self._options = core.autocast

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a policy file."""
        self._options.save(path)

    def __repr__(self) -> str:
        return self._options.text()


@dataclass(frozen=True, repr=False)
class Tuning:
    """What `tune` found."""

    __module__ = "plait"
    chosen: TunedPolicy
    curve: list[TunedPolicy]  # all that were measured, from plain autocast to f32
    ranking: dict[str, float]  # the error that lowering each group of nodes causes, the most first
    text: str

    def __repr__(self) -> str:
        return self.text


def tune(
    graph: Graph,
    samples: Iterable[Any],
    tolerance: float,
    *,
    dtype: object = "bf16",
    then: str = "",
    outputs: Names = (),
    headroom: float | None = None,
    allow_f16: bool = True,
    curve_points: int = 0,
    **options: Unpack[RunOptions],
) -> Tuning:
    """Finds a fast autocast policy under which the outputs' relative error stays in `tolerance`.

    Each sample is a call's arguments: a tuple by position, or a dict by keyword. `then` has the
    passes that follow autocast, such as "grad". docs/autocast.md describes the other options.
    """
    inputs, compiling = bound_samples(graph, samples, options)
    chosen, curve, ranking, text = _core.tune(
        graph._core,
        inputs,
        dtype_name(dtype),
        tolerance,
        headroom,
        then,
        _names(outputs),
        allow_f16,
        curve_points,
        compiling,
    )
    return Tuning(TunedPolicy(chosen), list(map(TunedPolicy, curve)), dict(ranking), text)
