"""Runs that find a fault or the time, and name the node and its line."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypedDict, Unpack

from plait import _arrays, _core
from plait._complex import as_pairs
from plait._error import Error
from plait._graph import Graph, Names, _names
from plait._program import compile_options, input_array, parse_device


class RunOptions(TypedDict, total=False):
    """As those of `Graph.compile`."""

    device: object
    numerics: Literal["exact", "relaxed"]
    allow_tf32: bool
    threads: int


class Report:
    """What a check or a profile found."""

    __module__ = "plait"

    def __init__(self, core: _core.Report) -> None:
        self._core = core
        self.text = core.text()

    def html(self) -> str:
        """The graph's page, shaded by time or by rounding error if those were measured."""
        return self._core.html()

    def __repr__(self) -> str:
        return self.text


class CheckFailed(Error, AssertionError):
    """A check has found a fault."""

    __module__ = "plait"
    report: Report


def bound_samples(
    graph: Graph, samples: Iterable[Any], options: RunOptions
) -> tuple[list[list[_core.Array]], _core.CompileOptions]:
    """A sample is a call's arguments: a tuple by position, a dict by keyword, or the only one."""
    if not isinstance(graph, Graph):
        raise Error(f"the first argument must be a graph, but is a {type(graph).__name__}.")
    signature, types = graph._signature(), graph.inputs
    converted: dict[tuple[str, int], tuple[Any, _core.Array]] = {}  # Samples share the weights.
    arrays, leaves = [], []
    for sample in samples:
        by_position = sample if isinstance(sample, tuple) else (sample,)
        leaves = (
            signature.leaves((), sample)
            if isinstance(sample, dict)
            else signature.leaves(by_position, {})
        )
        for name, leaf in zip(types, leaves, strict=True):
            if (name, id(leaf)) not in converted:
                converted[name, id(leaf)] = (
                    leaf,
                    input_array(name, types[name], as_pairs(leaf), _arrays.to_array),
                )
        arrays.append(
            [converted[name, id(leaf)][1] for name, leaf in zip(types, leaves, strict=True)]
        )
    rest: dict[str, Any] = dict(options)
    return arrays, compile_options(parse_device(rest.pop("device", None), leaves), **rest)


def _run(
    check: Callable[[_core.Graph, list[_core.Array], _core.CheckOptions], _core.Report],
    graph: Graph,
    arguments: Any,
    options: RunOptions,
    tolerance: float | None = None,
    wrt: Names = (),
) -> Report:
    (inputs,), compiling = bound_samples(graph, [arguments], options)
    core = check(graph._core, inputs, _core.CheckOptions(compiling, tolerance, _names(wrt)))
    report = Report(core)
    if not core.passed():
        failure = CheckFailed(report.text.rstrip())
        failure.report = report
        raise failure
    return report


def check_nan(graph: Graph, arguments: Any = (), **options: Unpack[RunOptions]) -> Report:
    """Raises CheckFailed with the first node that makes a NaN or an infinity.

    For all checks, `arguments` are those of a call: a tuple by position, or a dict by keyword.
    """
    return _run(_core.check_nan, graph, arguments, options)


def check_device_results(
    graph: Graph,
    arguments: Any = (),
    *,
    tolerance: float | None = None,
    **options: Unpack[RunOptions],
) -> Report:
    """Raises CheckFailed with the first node at which the device departs from the reference."""
    return _run(_core.check_device_results, graph, arguments, options, tolerance)


def check_grads(
    graph: Graph,
    arguments: Any = (),
    *,
    wrt: Names = (),
    tolerance: float | None = None,
    **options: Unpack[RunOptions],
) -> Report:
    """Raises CheckFailed, with the node to blame, if a derivative departs from finite differences.

    `wrt` is by default all float inputs that are not frozen.
    """
    return _run(_core.check_grads, graph, arguments, options, tolerance, wrt)


def check_rounding(
    graph: Graph,
    arguments: Any = (),
    *,
    tolerance: float | None = None,
    **options: Unpack[RunOptions],
) -> Report:
    """Ranks the nodes by the error that their rounding causes. Too much raises CheckFailed."""
    return _run(_core.check_rounding, graph, arguments, options, tolerance)


def profile(graph: Graph, arguments: Any = (), **options: Unpack[RunOptions]) -> Report:
    """The time of each step of the plan, of each scope and of each source line."""
    return _run(_core.profile, graph, arguments, options)


def _case(core: _core.Graph, arrays: Iterable[_core.Array]) -> tuple[Graph, dict[str, Any]]:
    graph = Graph(core)
    return graph, dict(zip(graph.inputs, map(_arrays.to_ndarray, arrays), strict=True))


def minimize(
    graph: Graph,
    arguments: Any,
    fails: Literal["nan", "mismatch"] | Callable[[Graph, Mapping[str, Any]], object],
    *,
    against: object = "reference",
    tolerance: float | None = None,
    **options: Unpack[RunOptions],
) -> tuple[Graph, dict[str, Any]]:
    """A few nodes of `graph` that still fail, and arrays for their inputs by name.

    The fault is a NaN or an infinity in an output, a mismatch with the device `against`, or that
    `fails(graph, inputs)` is true.
    """
    (inputs,), compiling = bound_samples(graph, [arguments], options)
    whole = graph._core, inputs, _core.CheckOptions(compiling, tolerance, [])
    if callable(fails):
        return _case(
            *_core.minimize(*whole, lambda part, arrays: bool(fails(*_case(part, arrays))))
        )
    if fails == "nan":
        return _case(*_core.minimize_nan(*whole))
    if fails == "mismatch":
        return _case(*_core.minimize_mismatch(*whole, compile_options(parse_device(against, []))))
    raise Error(f"minimize: `fails` must be 'nan', 'mismatch' or a function, but is {fails!r}.")
