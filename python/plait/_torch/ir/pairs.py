"""In a graph, a complex tensor is a real one with a last axis of 2, as from `view_as_real`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from plait._complex import ComplexNames
from plait._torch.ir.nodes import Node, Type, nodes_in

_PARTS = {torch.complex64: torch.float32, torch.complex128: torch.float64}


def part_dtype(dtype: Any) -> Any:
    """Anything but a complex type stays as it is."""
    return _PARTS.get(dtype, dtype)


def is_complex(type: Any) -> bool:
    return any(map(is_complex, type)) if isinstance(type, list) else type.dtype in _PARTS


def part_type(type: Type) -> Type:
    return replace(type, dtype=_PARTS[type.dtype]) if is_complex(type) else type


def stored_type(type: Type) -> Type:
    if not is_complex(type):
        return type
    return Type((*type.shape, 2), _PARTS[type.dtype], type.device, problem=type.problem)


def meets_complex(node: Node) -> bool:
    return any(is_complex(x.type) for x in (node, *nodes_in((node.args, node.kwargs))))


def complex_names(inputs: Mapping[str, Node], outputs: Mapping[str, Node]) -> ComplexNames:
    def among(nodes: Mapping[str, Node]) -> frozenset[str]:
        return frozenset(name for name, node in nodes.items() if is_complex(node.type))

    return ComplexNames(among(inputs), among(outputs))
