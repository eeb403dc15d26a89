"""Finds a layer whose result for one example depends on the others of its batch."""

from collections.abc import Callable
from typing import Any

import torch

from plait._error import Error
from plait._torch.ir.nodes import is_differentiable
from plait._torch.private.examples import Batch, Examples, map_tensors, tensors_of

_ROWS = 3
_Call = tuple[str, list[torch.Tensor], list[torch.Tensor]]  # a layer, what it took and what it gave


def _first_rows(tree: Any) -> list[torch.Tensor]:
    """Tensors with the examples on another axis stay whole, and so differ from the start."""
    return [(x[0] if x.shape[:1] == (_ROWS,) else x).clone() for x in tensors_of(tree)]


def _calls(loss: Callable[..., Any], model: torch.nn.Module, batch: Batch) -> list[_Call]:
    calls: list[_Call] = []
    names = {module: name for name, module in model.named_modules()}

    def note(module: torch.nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        by_example = [x for x in tensors_of(output) if x.shape[:1] == (_ROWS,)]
        calls.append((names[module], _first_rows((args, kwargs)), _first_rows(by_example)))

    hooks = [module.register_forward_hook(note, with_kwargs=True) for module in names]
    gpus = {x.device for x in model.parameters() if x.is_cuda}
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    try:
        with torch.no_grad(), torch.random.fork_rng(gpus):  # Both runs draw the same masks.
            loss(model, *batch)
    finally:
        for hook in hooks:
            hook.remove()
        for buffer, value in buffers:
            buffer.copy_(value)
    return calls


def _agree(first: list[torch.Tensor], second: list[torch.Tensor], tolerance: float) -> bool:
    def is_close(a: torch.Tensor, b: torch.Tensor) -> bool:
        if a.shape != b.shape or torch.equal(a, b) or not is_differentiable(a.dtype):
            return bool(torch.equal(a, b))
        return not (a.double() - b.double()).norm() > tolerance * a.double().norm()

    return len(first) == len(second) and all(map(is_close, first, second))


def refuse_mixing(loss: Callable[..., Any], model: torch.nn.Module, examples: Examples) -> None:
    """Runs one example among two sets of others. One at a time it would be another model."""
    five = examples.batch([row % len(examples) for row in range(2 * _ROWS - 1)])
    runs = [
        _calls(loss, model, map_tensors(lambda x, rows=rows: x[rows], five))  # type: ignore[misc]
        for rows in ([0, 1, 2], [0, 3, 4])
    ]
    for (name, took, gave), (other, took_too, gave_too) in zip(*runs, strict=False):
        if (
            name == other
            and took
            and _agree(took, took_too, 0)
            and not _agree(gave, gave_too, 0.02)
        ):
            layer = f"the layer '{name}'" if name else "the model's own forward"
            kind = type(model.get_submodule(name)).__name__
            raise Error(
                f"PrivateTraining: {layer} ({kind}) mixes the examples of a batch, so none has a "
                "gradient of its own.\nFor a batch norm, use a group norm or evaluation mode."
            )
