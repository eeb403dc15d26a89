"""What a program needs to run on PyTorch's tensors: results to write into, and streams."""

import functools
import itertools
import math
import sys
from typing import Any

from plait import _arrays, _core
from plait._arrays import TensorType


@functools.cache
def _wrapped_stream(index: int, handle: int) -> _core.Stream:
    """Kept for ever, as PyTorch keeps its streams. A program's CUDA graphs are tied to it."""
    return _core.Stream(index, handle)


@functools.lru_cache(1024)
def _dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    sizes = [max(size, 1) for size in shape]
    return tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))


class ResultTypes:
    """Of one call. With named sizes, a program has many."""

    def __init__(self, types: list[TensorType]) -> None:
        self.types = types

    @functools.cached_property
    def layouts(self) -> list[tuple[Any, ...]]:
        return [(s, _dense_strides(s), _arrays.torch_dtype(d)) for d, s in self.types]


class TensorRuns:
    """One program's."""

    def __init__(self, gpu: int | None) -> None:
        from plait._torch import internals

        self._torch, self._internals, self._gpu = sys.modules["torch"], internals, gpu
        self._borrowers: dict[int, _core.Borrower] = {}  # by the handle of a stream

    def results_on_host(self, types: ResultTypes) -> list[Any]:
        return list(itertools.starmap(self._internals.empty_on_host, types.layouts))

    def results_on_gpu(self, types: ResultTypes) -> list[Any]:
        with self._torch.cuda.device(self._gpu):
            return list(itertools.starmap(self._internals.empty_on_current_gpu, types.layouts))

    def current_borrower(self) -> _core.Borrower:
        """For PyTorch's current stream."""
        handle = self._internals.current_stream_handle(self._gpu)
        if handle not in self._borrowers:
            self._borrowers[handle] = _core.Borrower(_wrapped_stream(self._gpu, handle))
        return self._borrowers[handle]

    def to_array(self, value: Any) -> _core.Array:
        """A tensor goes to the GPU, in the order of the current stream."""
        if not isinstance(value, self._torch.Tensor):
            return _arrays.to_array(value)
        tensor = _arrays.dense_tensor(value)
        if not tensor.is_cuda or tensor.get_device() != self._gpu:
            tensor = tensor.detach().to(f"cuda:{self._gpu}")
        handle = self._internals.current_stream_handle(self._gpu)
        return _arrays.borrow_tensor(tensor, _wrapped_stream(self._gpu, handle))
