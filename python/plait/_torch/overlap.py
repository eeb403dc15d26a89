"""A graph's inputs are separate values, so a write into one cannot show in another."""

import collections
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import torch

Key = TypeVar("Key")


def written_and_shared(inputs: Mapping[Key, Any], written: Iterable[Key]) -> tuple[Key, Key] | None:
    """An input that is written, and another that shares memory with it."""
    storages = {key: x.untyped_storage().data_ptr() for key, x in inputs.items() if _is_dense(x)}
    if len(set(storages.values())) == len(storages):
        return None
    users = collections.defaultdict(list)
    for key, storage in storages.items():
        users[storage].append(key)
    for key in written:
        for other in users[storages[key]] if key in storages else ():
            if other != key:
                a, b = _byte_range(inputs[key]), _byte_range(inputs[other])
                if max(a.start, b.start) < min(a.stop, b.stop):
                    return key, other
    return None


def _is_dense(x: Any) -> bool:
    return type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout is torch.strided


def _byte_range(x: Any) -> range:
    last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return range(x.data_ptr(), x.data_ptr() + (last + 1) * x.element_size() * (x.numel() > 0))
