"""Sees each PyTorch function before the trace does, for what the trace would lose or get wrong."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from plait._torch import internals, known
from plait._torch.ir.constants import Constants
from plait._torch.ir.nodes import aten
from plait._torch.ir.trees import map_tensors, tensors_in
from plait._torch.tracing import recurrent, sized_calls
from plait._torch.tracing.autograd_flags import AutogradFlags
from plait._torch.tracing.guards import guard_of_caller
from plait._torch.tracing.numbers import UnknownNumber, numbers_in
from plait._torch.tracing.recorder import Recorder
from plait._torch.tracing.stand_ins import STAND_INS
from plait._torch.tracing.surroundings import Unwatched


def _methods(names: str) -> set[Any]:
    return {getattr(torch.Tensor, name) for name in names.split()}


_CASTS = _methods("float double half bfloat16 type type_as")
_READS_VALUE = _methods("item tolist __bool__ __int__ __float__ __index__")
_NO_HOOKS = "a gradient hook cannot be captured.\nUse an autograd.Function."
_REFUSED = {
    torch.Tensor.register_hook: _NO_HOOKS,
    torch.Tensor.register_post_accumulate_grad_hook: _NO_HOOKS,
    torch.Tensor.data.__set__: "assigning to `.data` cannot be captured.\nUse copy_().",
    torch.Tensor.share_memory_: "share_memory_() cannot be captured.",
    torch.Tensor.numpy: "a tensor has no data while it is captured, so numpy() cannot work.",
}


class Interceptor(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.flags = AutogradFlags(recorder)
        self.handlers: dict[Any, Callable[..., Any]] = dict(self.flags.handlers)
        self._recorder = recorder
        self._constants = Constants()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        recorder, kwargs = self._recorder, kwargs or {}
        if func in known.QUERIES:
            return func(*args, **kwargs)
        with Unwatched():
            if func in _REFUSED:
                raise recorder.fail(_REFUSED[func])
            recorder.check_transforms()
            if recorder.surroundings:
                recorder.surroundings.check_modes()
            args, kwargs = self._traced(func, args, kwargs)
            if handler := self.handlers.get(func):
                return handler(*args, **kwargs)
            if func in internals.ASSERTS:
                return self._assert(*args, *kwargs.values())
            if func in _READS_VALUE and (value := self._from_value(func, args[0])):
                return value[0]
            if func is torch.Tensor.__bool__ and (guard := guard_of_caller()):
                self._assert(args[0].bool() == guard[0], guard[1])
                return guard[0]
            if func is torch.Tensor.item and args[0].numel() == 1:
                return UnknownNumber(args[0], recorder.fail)
            for number in numbers_in([args, list(kwargs.values())]):
                number.refuse()
            return self._recorded(func, args, kwargs)

    def _traced(self, func: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
        recorder = self._recorder
        for argument in (*args, *kwargs.values()):
            if isinstance(argument, np.ndarray):
                recorder.outside.pin(argument, recorder.site())
            elif isinstance(argument, torch.Generator):
                raise recorder.fail(
                    "a draw with a generator of its own cannot be captured.\nLeave it out: a "
                    "graph's draws follow its key."
                )
        # torch.tensor() has just made this one, and the trace keeps its value.
        if func is aten.lift_fresh.default or all(
            map(internals.is_traced, tensors_in((args, kwargs)))
        ):
            return args, kwargs
        traced: tuple[Any, Any] = map_tensors((args, kwargs), "", lambda _, x: recorder.traced(x))
        return traced

    def _assert(self, condition: Any, message: Any = "an assertion does not hold") -> None:
        condition = condition.tensor if isinstance(condition, UnknownNumber) else condition
        if not isinstance(condition, torch.Tensor):
            condition = torch.full((), bool(condition))
        if condition.numel() != 1:
            raise self._recorder.fail("the condition of an assertion must have one element.")
        self._recorder.add_check(condition, str(message))

    def _recorded(self, func: Any, args: Any, kwargs: Any) -> Any:
        """A call is reproduced by its ops. One that has none has done something else."""
        recorder = self._recorder
        calls_before = recorder.num_calls
        makes_leaf = kwargs.get("requires_grad")
        result = self._call(func, args, kwargs | {"requires_grad": False} if makes_leaf else kwargs)
        if recorder.num_calls == calls_before and func not in known.MAY_DO_NOTHING:
            name = getattr(func, "__name__", "")
            returns_operand = args and result is args[0] and not name.endswith("_")
            if not (returns_operand and hasattr(aten, name)):
                raise recorder.fail(f"{_name_of(func)} cannot be captured.")
        if isinstance(result, torch.Tensor) and result.requires_grad:
            raise recorder.fail(
                f"{_name_of(func)} has a tensor that requires grad in a way that cannot be "
                "captured.\nUse requires_grad_()."
            )
        return self.flags.set_requires_grad(result) if makes_leaf else result

    def _call(self, func: Any, args: Any, kwargs: Any) -> Any:
        recorder = self._recorder
        if func == torch.Tensor.data.__get__:
            func = torch.Tensor.detach
        if func is torch.tensor and args and isinstance(args[0], list) and tensors_in(args[0]):
            raise recorder.fail("torch.tensor reads the values of tensors.\nUse torch.stack.")
        if func is torch.asarray and any(
            recorder.value_of(x).has_gradient for x in tensors_in(args)
        ):
            raise recorder.fail("torch.asarray may change requires_grad.\nUse torch.as_tensor.")
        if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            # One value for all places under a mask needs no count of them.
            fills = len(args) > 2 and not getattr(args[2], "ndim", 0)
            is_alone = not isinstance(args[1], tuple)
            args = (args[0], self._with_known_values(args[1], not (fills and is_alone)), *args[2:])
            args = (*_applied(args[0], args[1], _is_symbolic, torch.select), *args[2:])
        if func is torch.Tensor.__getitem__:
            args = _applied(args[0], args[1], _is_scalar_index, self._at_scalar)
        if func is torch.Tensor.__setitem__ and _is_scalar_index(args[1]):
            args = (args[0], args[1].reshape(1), args[2])
        if func is torch.einsum and recorder.sizes.has_names():
            with torch.backends.opt_einsum.flags(enabled=False):  # It would need fixed sizes.
                return func(*args, **kwargs)
        if (result := sized_calls.result_of(recorder, func, args, kwargs)) is not NotImplemented:
            return result
        if func in STAND_INS and "out" not in kwargs:
            return STAND_INS[func](recorder, *args, **kwargs)
        if layer := recurrent.call_of(func, args, kwargs):
            return recorder.record(*layer, recurrent.results_of)
        if not _names_a_type(func, args, kwargs):
            return func(*args, **kwargs)
        # A cast that changes nothing returns its operand, whose other readers must not see it.
        with torch.enable_grad():
            operand = aten.alias(args[0])
        with recorder.naming_a_type():
            return func(operand, *args[1:], **kwargs)

    def _from_value(self, read: Any, tensor: Any, may_pin: bool = True) -> list[Any]:
        """[read(value)] if the tensor depends on no argument, and otherwise []."""
        node = self._recorder.value_of(tensor)
        if not (node.is_known if may_pin else node.is_constant):
            return []
        self._recorder.outside.pin_sources(node, self._recorder.site())
        with internals.untraced():
            return [read(self._constants.value(node))]

    def _with_known_values(self, index: Any, needs_count: bool) -> Any:
        """A known mask becomes its positions, and a constant scalar an int."""

        def positions(mask: Any) -> Any:
            return [x.tolist() for x in mask.nonzero().unbind(1)]

        items: list[Any] = []
        for item in index if isinstance(index, tuple) else [index]:
            is_mask = isinstance(item, torch.Tensor) and item.dtype == torch.bool and item.ndim
            if is_mask and (found := self._from_value(positions, item, needs_count)):
                items += (torch.tensor(row, dtype=torch.int64) for row in found[0])
            else:
                items += (_is_scalar_index(item) and self._from_value(int, item, False)) or [item]
        return tuple(items) if isinstance(index, tuple) or len(items) > 1 else items[0]

    def _at_scalar(self, base: Any, axis: int, index: Any) -> Any:
        """PyTorch would read the value of such an index, as in `logits[label]`, to make a view."""
        x = aten.index(base, [*[None] * axis, index])
        self._recorder.stands_for_view(x, base)
        return x


def _applied(
    x: Any, index: Any, is_chosen: Callable[[Any], bool], apply: Callable[[Any, int, Any], Any]
) -> tuple[Any, Any]:
    """`x` after `apply(x, axis, item)` for the chosen items, and the rest of the index."""
    items = list(index) if isinstance(index, tuple) else [index]
    if not any(map(is_chosen, items)):
        return x, index
    spare_axes = x.ndim - sum(map(_axes_taken, items))
    axis, rest = 0, []
    for item in items:
        if is_chosen(item):
            x = apply(x, axis, item)
        else:
            axis += spare_axes if item is Ellipsis else _axes_taken(item)
            rest.append(item)
    return x, tuple(rest)


def _is_symbolic(item: Any) -> bool:
    """Not every release takes a named size as an index, as in `x[:, length - 1]`."""
    return isinstance(item, torch.SymInt)


def _name_of(func: Any) -> str:
    name: str = torch.overrides.resolve_name(func) or getattr(func, "__qualname__", str(func))
    return name.removesuffix(".__get__").removesuffix(".__set__")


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
