"""The tensors in arguments and results, with the names that they have in a graph."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import torch


def map_tensors(
    tree: Any,
    path: str,
    fn: Callable[[str, Any], Any],
    on_module: Callable[[str, Any], None] | None = None,
) -> Any:
    """A copy of `tree` with `fn(name, tensor)` for each tensor. Other leaves stay."""
    if isinstance(tree, torch.Tensor):
        return fn(path, tree)
    if on_module and isinstance(tree, torch.nn.Module):
        on_module(path, tree)
        return tree

    def branch(key: Any, value: Any) -> Any:
        return map_tensors(value, f"{path}.{key}", fn, on_module)

    if isinstance(tree, Mapping):
        items = {key: branch(key, value) for key, value in tree.items()}
        if type(tree) is dict or not hasattr(tree, "__setitem__"):
            return items
        mapping: Any = copy.copy(tree)
        for key, value in items.items():
            mapping[key] = value
        return mapping
    if isinstance(tree, list | tuple):
        values = [branch(position, value) for position, value in enumerate(tree)]
        if all(new is old for new, old in zip(values, tree, strict=True)):
            return copy.copy(tree)
        kind: Any = type(tree)
        return kind(*values) if hasattr(tree, "_fields") else kind(values)
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        record = copy.copy(tree)
        for field in dataclasses.fields(tree):
            object.__setattr__(record, field.name, branch(field.name, getattr(tree, field.name)))
        return record
    return tree


def named_tensors(tree: Any, path: str) -> list[tuple[str, Any]]:
    found = []

    def note(name: str, tensor: Any) -> Any:
        found.append((name, tensor))
        return tensor

    map_tensors(tree, path, note)
    return found


def tensors_in(tree: Any) -> list[Any]:
    return [tensor for _, tensor in named_tensors(tree, "")]


def with_tensors(tree: Any, tensors: list[Any]) -> Any:
    remaining = iter(tensors)
    return map_tensors(tree, "", lambda *_: next(remaining))
