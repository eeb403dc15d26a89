"""Graphs of functions that are written in Plait's own ops."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from plait import _core
from plait._arrays import TensorType, dtype_name, torch_tensor_class
from plait._core import Tensor
from plait._error import Error
from plait._graph import Graph


def example_type(value: object) -> TensorType | None:
    if isinstance(value, (TensorType, np.ndarray, np.generic, torch_tensor_class())):
        example: Any = value
        return TensorType(dtype_name(example.dtype), tuple(example.shape))
    return None


def _map_leaves(visit: Callable[[str, Any], Any], name: str, tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: _map_leaves(visit, f"{name}.{key}", entry) for key, entry in tree.items()}
    if not isinstance(tree, list | tuple) or isinstance(tree, TensorType):
        return visit(name, tree)
    fields = getattr(tree, "_fields", None)
    entries = [
        _map_leaves(visit, f"{name}.{key}", entry)
        for key, entry in zip(fields or range(len(tree)), tree, strict=True)
    ]
    return type(tree)(*entries) if fields else type(tree)(entries)


def capture(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Graph:
    """Calls `fn` once on proxies, and returns what it did with `plait.ops`.

    A `TensorType`, an array or a PyTorch tensor becomes an input, alone or in a dict, list or
    tuple. It is named after the parameter. Anything else is passed as it is. The outputs are "out",
    or for a tree "out.0" or "out.key".
    """
    call = inspect.signature(fn).bind(*args, **kwargs)
    inputs: list[tuple[str, str, Sequence[int]]] = []

    def note(name: str, leaf: Any) -> None:
        if type_ := example_type(leaf):
            inputs.append((name, *type_))

    for name, tree in call.arguments.items():
        _map_leaves(note, name, tree)

    def body(tensors: Sequence[Tensor]) -> list[tuple[str, Tensor]]:
        proxies = iter(tensors)
        for name, tree in call.arguments.items():
            call.arguments[name] = _map_leaves(
                lambda _, leaf: next(proxies) if example_type(leaf) else leaf, name, tree
            )
        outputs: list[tuple[str, Any]] = []
        _map_leaves(
            lambda name, leaf: outputs.append((name, leaf)), "out", fn(*call.args, **call.kwargs)
        )
        for name, leaf in outputs:
            if not isinstance(leaf, Tensor):
                raise Error(
                    f"capture: the result '{name}' is a {type(leaf).__name__}, not a plait.Tensor."
                )
        return outputs

    return Graph(_core.capture(body, inputs))


def as_tensors(result: Any, owner: str) -> list[Tensor]:
    """A tensor, or a list or tuple of them."""
    tensors = list(result) if isinstance(result, list | tuple) else [result]
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise Error(f"{owner} must give plait.Tensors, but gives a {type(tensor).__name__}.")
    return tensors


def _bare_if_one(tensors: Sequence[Tensor]) -> Any:
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


def replay(graph: Graph, /, *inputs: Tensor) -> Any:
    """Inside a captured function: applies `graph` to all of its inputs, in order."""
    return _bare_if_one(_core.replay(graph._core, inputs))


def custom_vjp(fn: Callable[..., Any], rule: Callable[..., Any]) -> Callable[..., Any]:
    """A function of tensors with the values of `fn`, and with `rule` as its backward pass.

    `rule(*arguments, result, cotangent)` gives a cotangent or None for each argument. If `fn` has
    several results, those two are tuples.
    """

    @functools.wraps(fn)
    def function(*arguments: Tensor) -> Any:
        def backward(given: Sequence[Tensor]) -> list[Tensor | None]:
            rest = given[len(arguments) :]
            half = len(rest) // 2
            terms = rule(
                *given[: len(arguments)], _bare_if_one(rest[:half]), _bare_if_one(rest[half:])
            )
            return list(terms) if isinstance(terms, list | tuple) else [terms]

        def forward(given: Sequence[Tensor]) -> list[Tensor]:
            return as_tensors(fn(*given), "custom_vjp: the function")

        return _bare_if_one(_core.custom_vjp(forward, backward, arguments))

    return function
