"""Tensors on a GPU as Plait's arrays, in the order of one of PyTorch's streams."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

from plait import _arrays, _core

# PyTorch's allocator hands a training loop the same few addresses in turn.
_ADDRESSES_FOR_EACH_TENSOR = 16


@functools.cache
def _wrapped_stream(index: int, handle: int) -> _core.Stream:
    """Kept for ever, as PyTorch keeps its streams. A program's CUDA graphs are tied to it."""
    return _core.Stream(index, handle)


class StreamArrays:
    """One program's arrays on one stream.

    Borrowing a model's hundreds of tensors would leave the GPU idle for a millisecond at each
    call, so arrays are remembered by address. They do not keep their memory: the caller holds each
    tensor until the run is queued, and PyTorch reuses memory only in the stream's order.
    """

    def __init__(self, index: int, handle: int, num_tensors: int) -> None:
        self.stream = _wrapped_stream(index, handle)
        self._torch = sys.modules["torch"]
        self._index = index
        self._plain_classes = (self._torch.Tensor, self._torch.nn.Parameter)
        self._capacity = _ADDRESSES_FOR_EACH_TENSOR * num_tensors
        self._known: dict[tuple[Any, ...], _core.Array] = {}

    def known_input(self, value: Any) -> _core.Array | None:
        if type(value) not in self._plain_classes:
            return None
        try:
            if value.get_device() != self._index or not value.is_contiguous() or value.is_neg():
                return None
            return self._known.get((value.data_ptr(), value.dtype, value.shape))
        except RuntimeError:  # It has no memory of its own, as `new_input` will explain.
            return None

    def new_input(self, value: Any) -> _core.Array:
        if not isinstance(value, self._torch.Tensor):
            return _arrays.to_array(value)
        tensor = _arrays.dense_tensor(value)
        if not tensor.is_cuda or tensor.get_device() != self._index:
            tensor = tensor.detach().to(f"cuda:{self._index}")
        if tensor is not value:
            return _arrays.borrow_tensor(tensor, self.stream)
        return self._remember((tensor.data_ptr(), tensor.dtype, tensor.shape), tensor)

    def outputs(self, tensors: Sequence[Any]) -> list[_core.Array]:
        keys = [(position, tensor.data_ptr()) for position, tensor in enumerate(tensors)]
        return [self._known.get(key) or self._remember(key, tensors[key[0]]) for key in keys]

    def _remember(self, key: tuple[Any, ...], tensor: Any) -> _core.Array:
        if len(self._known) >= self._capacity:
            self._known.clear()
        array = _core.borrow(self._torch.to_dlpack(tensor), self.stream, keeps_memory=False)
        self._known[key] = array
        return array
