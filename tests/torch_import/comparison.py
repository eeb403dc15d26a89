"""Compares an imported function with PyTorch's own run of it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

import plait
from plait._torch.ir.nodes import is_differentiable
from plait._torch.ir.trees import tensors_in

# A few roundings of the type. Results with long sums need their own.
TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def as_list(outputs: Any) -> list[Any]:
    return list(outputs) if isinstance(outputs, plait.Outputs) else [outputs]


def assert_same(actual: Sequence[Any], expected: Sequence[Any], via: Sequence[Any] = ()) -> None:
    """The values have passed through the types of the tensors in `via`."""
    for ours, theirs in zip(actual, expected, strict=True):
        tolerance = max(TOLERANCES.get(x.dtype.to_real(), 0) for x in (theirs, *via))
        torch.testing.assert_close(
            ours.cpu(), theirs.cpu(), rtol=tolerance, atol=tolerance, equal_nan=True
        )


def check(fn: Callable[..., Any], *args: Any, device: str = "reference") -> plait.Graph:
    """Checks the results, and the gradients by all float arguments for random cotangents."""
    graph = plait.from_torch(lambda args: fn(*args), args)
    leaves = [x.clone().requires_grad_(is_differentiable(x.dtype)) for x in args]
    expected = tensors_in(fn(*(x.clone() for x in leaves)))
    count = len(expected)
    assert_same(as_list(graph.compile(device)(args=args))[:count], expected)

    wrt = {f"args.{i}": x for i, x in enumerate(leaves) if x.requires_grad}
    if not any(y.requires_grad for y in expected):
        return graph
    forward, backward = graph.vjp(wrt)
    outputs = dict(zip(forward.outputs, as_list(forward.compile(device)(args=args)), strict=True))
    names = list(outputs)[:count]
    given = {name: x for name, x in outputs.items() if name.startswith("residual.")}
    given |= {
        f"cotangent.{name}": torch.randn_like(x) * (name in names)
        for name, x in outputs.items()
        if f"cotangent.{name}" in backward.inputs
    }
    products = [
        (y * given[f"cotangent.{name}"].to(y.device).conj()).sum().real
        for name, y in zip(names, expected, strict=True)
        if y.requires_grad
    ]
    gradients = torch.autograd.grad(products, list(wrt.values()), materialize_grads=True)
    assert_same(as_list(backward.compile(device)(**given)), gradients, via=expected)
    return graph
