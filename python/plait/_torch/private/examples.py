"""Reads rows of a data set as batches."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import data

from plait._error import Error

Batch = tuple[Any, ...]  # the loss's arguments after the model


def map_tensors(visit: Callable[[torch.Tensor], torch.Tensor], tree: Any) -> Any:
    if isinstance(tree, torch.Tensor):
        return visit(tree)
    if isinstance(tree, Mapping):
        return {key: map_tensors(visit, entry) for key, entry in tree.items()}
    if isinstance(tree, list | tuple):
        return tuple(map_tensors(visit, entry) for entry in tree)
    raise Error(f"PrivateTraining: a batch must hold only tensors, not a {type(tree).__name__}.")


def tensors_of(tree: Any) -> list[torch.Tensor]:
    """Whatever else a tree holds is left out."""
    if isinstance(tree, Mapping | list | tuple):
        entries = tree.values() if isinstance(tree, Mapping) else tree
        return [tensor for entry in entries for tensor in tensors_of(entry)]
    return [tree] if isinstance(tree, torch.Tensor) else []


class Examples:
    def __init__(self, dataset: Any, collate_fn: Callable[..., Any] | None, device: Any) -> None:
        if isinstance(dataset, data.DataLoader):
            raise Error("PrivateTraining draws its own batches. Give it the loader's `dataset`.")
        if isinstance(dataset, data.IterableDataset) or not hasattr(dataset, "__getitem__"):
            raise Error("PrivateTraining: the data set must have a length, and take an index.")
        if isinstance(dataset, tuple) and all(isinstance(x, torch.Tensor) for x in dataset):
            raise Error("PrivateTraining: put a tuple of columns into a TensorDataset.")
        self._dataset, self._collate, self._device = dataset, collate_fn, device

    def __len__(self) -> int:
        return len(self._dataset)

    def batch(self, rows: Sequence[int]) -> Batch:
        if type(self._dataset) is data.TensorDataset and self._collate is None:
            batch = self._dataset[torch.tensor(rows)]
        else:
            batch = (self._collate or data.default_collate)([self._dataset[row] for row in rows])
        columns: Batch = map_tensors(
            lambda x: x.to(self._device, non_blocking=x.is_cpu),
            batch if isinstance(batch, list | tuple) else (batch,),
        )
        if any(x.shape[:1] != (len(rows),) for x in tensors_of(columns)):
            raise Error("PrivateTraining: each tensor of a batch needs the examples on axis 0.")
        return columns
