"""plait.from_torch."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch

from plait._arrays import torch_dtype
from plait._error import Error
from plait._graph import Graph
from plait._torch import internals, probes
from plait._torch.capture.call import Capture, Captured, argument_names, takes_keyword
from plait._torch.capture.closure import Closure
from plait._torch.capture.dims import named_shapes, names_a_size
from plait._torch.capture.equivalence import are_equivalent
from plait._torch.ir.nodes import Node, Site, Special, Type
from plait._torch.ir.pairs import complex_names
from plait._torch.lowering.builder import build_graph
from plait._torch.source import Source
from plait._torch.tracing.recorder import Check
from plait._torch.tracing.surroundings import Surroundings
from plait._trees import is_within


def from_torch(fn: Any, /, *args: Any, **kwargs: Any) -> Graph:
    check_pytorch()
    return _import(fn, *args, **kwargs)


@functools.cache
def check_pytorch() -> None:
    probes.run(_import)


def _import(fn: Any, /, *args: Any, **kwargs: Any) -> Graph:
    fn = internals.uncompiled(fn)
    if not callable(fn):
        raise Error(f"from_torch: needs a module or a function, not a {type(fn).__name__}.")
    is_module = isinstance(fn, torch.nn.Module)
    owner = fn if is_module else getattr(fn, "__self__", None)
    owner = owner if isinstance(owner, torch.nn.Module) else None
    function, as_given = fn.forward if is_module else fn, dict(kwargs)
    is_functions_own = not names_a_size(kwargs.get("dims")) and takes_keyword(function, "dims")
    dims = None if is_functions_own else kwargs.pop("dims", None)
    positional = argument_names(function, args, kwargs)
    arguments = dict(zip(positional, args, strict=True)) | kwargs
    shapes = named_shapes(dims or {}, arguments)

    def call(traced: dict[str, Any]) -> Any:
        return fn(*(traced[name] for name in positional), **{k: traced[k] for k in kwargs})

    def capture(surroundings: Surroundings) -> Captured:
        # A `no_grad` around from_torch would otherwise give a graph whose gradients are all zero.
        with internals.ignoring_compile(), torch.enable_grad():
            closure = Closure(fn, arguments)
            return Capture(surroundings, closure, shapes=shapes).run(call, arguments, owner)

    captured, dependence = _capture_with_guards(capture)
    if not captured.results():
        raise Error("from_torch: the call returns no tensor, and writes into no input.")
    if dependence:
        captured.checks.append(_no_autocast_check(dependence))
    core, inputs = build_graph(captured, captured.results())
    # The only input that the builder adds is the key of the random draws.
    core = core.with_roles(
        {
            name: captured.roles.get(name, "data") if name in inputs else "key"
            for name, _, _ in core.inputs()
        }
    )
    offered = captured.bound | {
        tree: owner for tree in ("params", "buffers") if owner is not None and tree not in arguments
    }
    bound = {k: x for k, x in offered.items() if any(is_within(name, [k]) for name in inputs)}
    devices = {node.type.device.type for node in inputs.values()}
    again = functools.partial(_under_autocast, devices, fn, args, as_given)
    imports_again = dependence and "meta" not in devices
    source, names = Source.of(captured, inputs), complex_names(inputs, captured.results())
    return Graph(core, bound, source, again if imports_again else None, names)


def _capture_with_guards(
    capture: Callable[[Surroundings], Captured],
) -> tuple[Captured, Site | None]:
    """Also gives the place, if any, where autocast makes the function another one.

    Code that asks whether autocast is on mostly does so to turn it off for some ops. If that is
    all, the capture in which it heard "yes" serves with and without autocast.
    """
    truthful = Surroundings(may_get_autocast=True)
    captured = capture(truthful)
    if truthful.autocast_dependence or not truthful.autocast_question:
        return captured, truthful.autocast_dependence
    pretending = Surroundings(may_get_autocast=True, pretends_autocast=True)
    with contextlib.suppress(Exception):  # It may well rely on the types that autocast gives.
        guarded = capture(pretending)
        if not pretending.autocast_dependence and are_equivalent(captured.roots(), guarded.roots()):
            return guarded, None
    return captured, truthful.autocast_question


def _under_autocast(devices: Iterable[str], fn: Any, args: Any, kwargs: Any, dtype: str) -> Graph:
    with contextlib.ExitStack() as modes:
        for device in devices:
            modes.enter_context(torch.autocast(device, torch_dtype(dtype)))
        return _import(fn, *args, **kwargs)


def _no_autocast_check(site: Site) -> Check:
    """It is in the graph, so that it also holds for a file or a pipeline."""
    message = (
        "the imported function computes something else when autocast is on, as it asks here. "
        "Call autocast() first on what from_torch gives, or import it under torch.autocast"
    )
    type = Type((), torch.bool, torch.device("cpu"))
    return Check(Node(Special.IS_NOT_AUTOCAST, (), type, site), message, site)
