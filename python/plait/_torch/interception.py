"""Sees each PyTorch function before make_fx does, for what the trace would lose or get wrong."""

from typing import TYPE_CHECKING, Any

import torch
from torch._subclasses import FakeTensor
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils._python_dispatch import _disable_current_modes

from plait._torch.constants import Constants
from plait._torch.nodes import aten
from plait._torch.trees import map_tensors, tensors_in

if TYPE_CHECKING:
    from plait._torch.recorder import Recorder


def _methods(names: str) -> set[Any]:
    return {getattr(torch.Tensor, name) for name in names.split()}


_CASTS = _methods("float double half bfloat16 type type_as")
_READS_VALUE = _methods("item tolist __bool__ __int__ __float__ __index__")
_USE_GRAD = "Use torch.func.grad, or differentiate the graph."
_REFUSED = {
    torch.autograd.grad: f"torch.autograd.grad cannot be captured.\n{_USE_GRAD}",
    torch.autograd.backward: f"backward() cannot be captured.\n{_USE_GRAD}",
    torch.Tensor.backward: f"backward() cannot be captured.\n{_USE_GRAD}",
    torch.Tensor.register_hook: "a gradient hook cannot be captured.\nUse an autograd.Function.",
    torch.Tensor.data.__set__: "assigning to `.data` cannot be captured.\nUse copy_().",
    torch.Tensor.grad.__get__: f"`.grad` cannot be captured.\n{_USE_GRAD}",
    torch.Tensor.numpy: "a tensor has no data while it is captured, so numpy() cannot work.",
}


class Interceptor(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, recorder: "Recorder") -> None:
        super().__init__()
        self._recorder = recorder
        self._constants = Constants()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        recorder, kwargs = self._recorder, kwargs or {}
        if func in _REFUSED:
            raise recorder.fail(_REFUSED[func])
        if func == torch.Tensor.data.__get__:
            func = torch.Tensor.detach
        # torch.tensor() has just made this one, and make_fx keeps its value.
        if func is not aten.lift_fresh.default and not all(
            isinstance(tensor, FakeTensor) for tensor in tensors_in((args, kwargs))
        ):
            args, kwargs = map_tensors((args, kwargs), "", lambda _, x: recorder.traced(x))
        if func in _READS_VALUE and (value := self._from_value(func, args[0])):
            return value[0]
        if func is torch.tensor and args and isinstance(args[0], list) and tensors_in(args[0]):
            raise recorder.fail("torch.tensor reads the values of tensors.\nUse torch.stack.")
        if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            args = (args[0], self._with_known_values(args[1]), *args[2:])
        if func is torch.Tensor.__getitem__:
            args = self._without_scalar_indices(*args)
        if func is torch.Tensor.__setitem__ and _is_scalar_index(args[1]):
            args = (args[0], args[1].reshape(1), args[2])
        if func in (torch.lstm, aten.lstm.input) and isinstance(args[1], list | tuple):
            # Without data, PyTorch 2.11 may give the last states a further axis.
            output, *states = func(*args, **kwargs)
            return output, *(
                x.reshape(first.shape) for x, first in zip(states, args[1], strict=True)
            )
        if not _names_a_type(func, args, kwargs):
            return func(*args, **kwargs)
        # A cast that changes nothing returns its operand, whose other readers must not see it.
        with torch.enable_grad():
            operand = aten.alias(args[0])
        with recorder.naming_a_type():
            return func(operand, *args[1:], **kwargs)

    def _from_value(self, read: Any, tensor: Any) -> list[Any]:
        """[read(value)] if the tensor depends on no input, and otherwise []."""
        node = self._recorder.value_of(tensor)
        if not node.is_constant:
            return []
        with torch._C.DisableTorchFunction(), _disable_current_modes(), unset_fake_temporarily():
            return [read(self._constants.value(node))]

    def _with_known_values(self, index: Any) -> Any:
        """A constant mask becomes its positions, and a constant scalar an int."""
        items: list[Any] = []
        for item in index if isinstance(index, tuple) else [index]:
            is_mask = isinstance(item, torch.Tensor) and item.dtype == torch.bool and item.ndim
            if is_mask and (found := self._from_value(lambda x: x.nonzero().unbind(1), item)):
                items += map(self._recorder.traced, found[0])
            else:
                items += (_is_scalar_index(item) and self._from_value(int, item)) or [item]
        return tuple(items) if isinstance(index, tuple) or len(items) > 1 else items[0]

    def _without_scalar_indices(self, x: Any, index: Any) -> tuple[Any, Any]:
        """PyTorch would read the value of such an index, as in `logits[label]`, to make a view."""
        items = list(index) if isinstance(index, tuple) else [index]
        if not any(map(_is_scalar_index, items)):
            return x, index
        spare_axes = x.ndim - sum(map(_axes_taken, items))
        axis, rest = 0, []
        for item in items:
            if not _is_scalar_index(item):
                axis += spare_axes if item is Ellipsis else _axes_taken(item)
                rest.append(item)
                continue
            base, x = x, aten.index(x, [*[None] * axis, item])
            for tensor in (base, x):
                self._recorder.variable_of(tensor).memory.fixed = (
                    f"a tensor that shares memory with a view at {self._recorder.site()}, whose "
                    "index is a tensor.\nWrite into a clone."
                )
        return x, tuple(rest)


def _is_scalar_index(item: Any) -> bool:
    is_tensor = isinstance(item, torch.Tensor)
    return is_tensor and item.ndim == 0 and item.dtype in (torch.int32, torch.int64)


def _axes_taken(item: Any) -> int:
    if isinstance(item, list):
        item = torch.tensor(item)
    if isinstance(item, torch.Tensor) and item.dtype in (torch.bool, torch.uint8):
        return int(item.ndim)
    return 0 if item is None or item is Ellipsis or isinstance(item, bool) else 1


def _names_a_type(func: Any, args: Any, kwargs: Any) -> bool:
    if func is not torch.Tensor.to:
        return func in _CASTS
    return any(isinstance(x, torch.dtype | torch.Tensor) for x in (*args[1:], *kwargs.values()))
