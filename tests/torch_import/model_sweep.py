"""What the sweeps over models share.

A model holds if the loss and the gradient of a batch, and each example's own gradient under Plait's
vmap, are PyTorch's. One that does not run in PyTorch at the sweep's size is skipped. The exit
status is 1 if a result is wrong, or if an error is not Plait's own.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from comparison import as_list
from verdicts import HELD, SKIPPED, verdict_on

import plait

TOLERANCE = 1e-4  # relative, in the Euclidean norm

Loss = Callable[..., Any]


def eager(loss: Loss, model: Any, *batch: Any) -> tuple[Any, dict[str, Any]]:
    weights = {name: x for name, x in model.named_parameters() if x.requires_grad}
    value = loss(model, *batch)
    gradients = torch.autograd.grad(value, list(weights.values()), materialize_grads=True)
    return value, dict(zip(weights, gradients, strict=True))


def assert_near(actual: Any, expected: Any) -> None:
    norms = [[(x - y).norm(), y.norm()] for x, y in zip(actual, expected, strict=True)]
    distance, size = torch.tensor(norms, dtype=torch.float64).norm(dim=0)
    error = (distance / size).item()
    assert error < TOLERANCE, f"the results are not close: {error:.1e}"


def sweep(
    loss: Loss, make: Callable[[], Any], device: str = "reference", copies: int = 1
) -> tuple[str, str]:
    """The verdict and its reason. `make` gives the arguments of `loss`: `model`, and 2 examples.

    PyTorch takes an example's gradient from a batch of that many copies of it.
    """
    torch.manual_seed(0)
    try:
        model, *batch = make()
        examples = [[x[i, None] for x in batch] for i in range(2)]
        value, gradient = eager(loss, model, *batch)
        own = [eager(loss, model, *(x[[i] * copies] for x in batch))[1] for i in range(2)]
    except Exception as error:
        return SKIPPED, verdict_on(error)[1]
    try:
        graph = plait.from_torch(loss, model, *batch)
        assert_near(as_list(graph.compile(device)(model, *batch))[:1], [value])
        ours = graph.grad().compile(device)(model, *batch)["grad.model"]
        assert_near([ours[key] for key in gradient], gradient.values())
        mapped = list(inspect.signature(loss).parameters)[1:]
        graph = plait.from_torch(loss, model, *examples[0]).grad().vmap(2, mapped)
        ours = graph.compile(device)(model, *(x[:, None] for x in batch))["grad.model"]
        for i, expected in enumerate(own):
            assert_near([ours[key][i] for key in expected], expected.values())
    except Exception as error:
        return verdict_on(error)
    return HELD, ""
