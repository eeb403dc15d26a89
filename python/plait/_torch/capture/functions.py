"""Captures an autograd.Function as a call with a backward pass, for a custom_vjp."""

import contextlib
import itertools
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction, once_differentiable
from torch.utils.checkpoint import CheckpointFunction

from plait._error import Error
from plait._torch import internals, known
from plait._torch.capture.checkpoints import Recomputation
from plait._torch.capture.regions import call_region, new_inputs
from plait._torch.ir.nodes import (
    Node,
    Region,
    Site,
    Special,
    aten,
    differentiated,
    in_order,
    is_differentiable,
    with_bodies,
)
from plait._torch.ir.trees import tensors_in
from plait._torch.tracing.recorder import Check, Recorder, checked

_ONCE_DIFFERENTIABLE = once_differentiable(len).__code__
# Without materialised cotangents, `backward` is captured for each set of those that are present.
_MAX_OPTIONAL_COTANGENTS = 4

Gradients = list[Node | None]


@dataclass(eq=False, repr=False)
class CustomFunction(Region):
    name: str = ""
    saved_results: list[Node] = field(default_factory=list)  # the results, as `backward` sees them
    cotangents: list[Node] = field(default_factory=list)
    # By the positions of the results that have a cotangent, or under None if that does not matter.
    gradients: dict[frozenset[int] | None, Gradients] = field(default_factory=dict)
    present: frozenset[int] | None = None  # the key that holds, once the whole graph is known

    def roots(self) -> list[Node]:
        return [*self.results, *filter(None, itertools.chain(*self.gradients.values()))]


def choose_cotangents(outputs: list[Node]) -> None:
    """Tells each Function that does not materialise its cotangents which of them it gets."""
    nodes = in_order(outputs, operands=with_bodies)
    calls = [x for x in nodes if isinstance(x.op, CustomFunction) and None not in x.op.gradients]
    if not calls:
        return
    roots = outputs + [root for x in nodes if isinstance(x.op, Region) for root in x.op.roots()]
    seen: dict[Node, set[frozenset[int]]] = {call: set() for call in calls}
    for root in roots:
        items = [x for x in in_order([root], operands=differentiated) if x.op is Special.ITEM]
        for call in calls:
            optional = frozenset().union(*call.op.gradients)
            seen[call].add(optional & {x.args[1] for x in items if x.args[0] is call})
    for call in calls:
        choices = seen[call] - {frozenset()}
        if len(choices) > 1:
            raise Error(
                f"{call.site}: from_torch: {call.op.name} calls set_materialize_grads(False), and "
                "which of its cotangents are None depends on the output that is differentiated.\n"
                "Detach the other outputs."
            )
        call.op.present = next(iter(choices or call.op.gradients))


class _Context:
    """What `forward` and `backward` get. It has only what is known to be reproduced."""

    def __init__(self, recorder: Recorder, needs_input_grad: tuple[bool, ...]) -> None:
        self._recorder = recorder
        self.needs_input_grad = needs_input_grad
        self.to_save: tuple[Any, ...] = ()
        self.dirty_tensors: tuple[Any, ...] = ()
        self.non_differentiable: tuple[Any, ...] = ()
        self.saved_tensors: tuple[Any, ...] = ()
        self.materialize_grads = True

    def save_for_backward(self, *tensors: Any) -> None:
        self.to_save = tensors

    def save_for_forward(self, *tensors: Any) -> None:
        """Only `jvp` would read them."""

    def mark_dirty(self, *tensors: Any) -> None:
        self.dirty_tensors = tensors

    def mark_non_differentiable(self, *tensors: Any) -> None:
        self.non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        self.materialize_grads = value

    def __getattr__(self, name: str) -> Any:
        if hasattr(BackwardCFunction, name):
            raise self._recorder.fail(f"an autograd.Function's ctx.{name} cannot be captured.")
        raise AttributeError(f"the context of an autograd.Function has no attribute '{name}'")


def _is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


def _is_among(tensor: Any, tensors: Any) -> bool:
    return any(tensor is other for other in tensors)


class Functions:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def apply(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        recorder = self._recorder
        if function is CheckpointFunction:
            return self._checkpoint(args[0], args[2:])
        if function is internals.DIRICHLET:  # Plait's draw has a gradient of its own.
            return internals.draw_dirichlet(*args)
        self._check_is_known(function, kwargs)
        tensors = [argument for argument in args if _is_tensor(argument)]
        operands = [recorder.value_of(tensor) for tensor in tensors]
        needs = tuple(_is_tensor(x) and recorder.value_of(x).has_gradient for x in args)
        context = _Context(recorder, needs)
        if not torch.is_grad_enabled() or not any(needs):
            result = internals.run_forward(function, context, args, kwargs)
            if torch.is_grad_enabled() and any(x.requires_grad for x in operands):
                for tensor in tensors_in(result):
                    value = recorder.value_of(tensor)
                    value.requires_grad = is_differentiable(tensor.dtype)
            return result

        region = CustomFunction(name=function.__name__)
        with recorder.region() as checks:
            region.inputs, inputs = new_inputs(recorder, [x.type for x in operands], "")
            for node, operand in zip(region.inputs, operands, strict=True):
                node.requires_grad = operand.requires_grad
            given = iter(inputs)
            inner_args = [next(given) if _is_tensor(x) else x for x in args]
            result = internals.run_forward(function, context, inner_args, kwargs)
            results = result if isinstance(result, tuple) else (result,)
            region.results = [
                checked(recorder.value_of(x), checks) for x in results if _is_tensor(x)
            ]
            for tensor in inputs:
                is_written = recorder.variable_of(tensor).memory.version > 0
                if is_written and not _is_among(tensor, context.dirty_tensors):
                    raise recorder.fail(
                        f"{function.__name__}.forward writes into an argument without mark_dirty."
                    )
            with recorder.region():
                _Backward(recorder, function, context, region, inner_args, results).capture()

        # No gradient is not one of zeros, which an infinite slope before it would make NaN.
        for position, x in enumerate(operands):
            if all(found[position] is None for found in region.gradients.values()):
                operands[position] = Node(aten.detach.default, [x], x.type, x.site)
        types = [x.type for x in region.results]
        outputs = iter(call_region(recorder, region, operands, types, stays_a_node=True))

        def as_returned(item: Any) -> Any:
            if not _is_tensor(item):
                return item
            output = next(outputs)
            if _is_among(item, context.dirty_tensors):
                target = next(x for x, y in zip(tensors, inputs, strict=True) if y is item)
                output = aten.alias(target.copy_(output))  # `apply` would detach an argument
            return output.detach() if _is_among(item, context.non_differentiable) else output

        finished = tuple(map(as_returned, results))
        return finished if isinstance(result, tuple) else finished[0]

    def _check_is_known(self, function: Any, kwargs: Any) -> None:
        if tensors_in(kwargs):
            raise self._recorder.fail(f"pass the tensors to {function.__name__}.apply by position.")
        base = torch.autograd.Function
        for name in {*vars(base), *vars(base.__base__)} - known.FUNCTION_MEMBERS:
            if not name.startswith("_") and getattr(function, name) != getattr(base, name):
                raise self._recorder.fail(f"{function.__name__}.{name} cannot be captured.")

    def _checkpoint(self, fn: Any, args: Any) -> Any:
        """Its backward pass only computes the forward pass again."""
        recomputation = Recomputation(self._recorder)
        result = fn(*args)
        recomputation.finish(result)

        def any_requires_grad(tensors: Any) -> bool:
            return any(self._recorder.value_of(x).requires_grad for x in tensors)

        if not any_requires_grad(filter(_is_tensor, args)) and any_requires_grad(
            tensors_in(result)
        ):
            raise self._recorder.fail(
                "no argument of this checkpoint requires grad, so PyTorch gives no gradient to "
                "the parameters in it.\nPass use_reentrant=False."
            )
        outputs = result if isinstance(result, tuple) else (result,)
        # `apply` would detach an argument that is returned.
        outputs = tuple(aten.alias(x) if _is_tensor(x) else x for x in outputs)
        return outputs if isinstance(result, tuple) else outputs[0]


@dataclass
class _Backward:
    recorder: Recorder
    function: Any
    context: _Context
    region: CustomFunction
    args: list[Any]
    results: tuple[Any, ...]

    def capture(self) -> None:
        region, context = self.region, self.context
        returned = list(filter(_is_tensor, self.results))
        types = [x.type for x in region.results]
        region.saved_results, saved = new_inputs(self.recorder, types, "a saved tensor.")
        # A second derivative goes through a saved result by the custom rule again.
        as_saved = {
            id(result): tensor
            for result, tensor in zip(returned, saved, strict=True)
            if not _is_among(result, self.args) or _is_among(result, context.dirty_tensors)
        }
        context.saved_tensors = tuple(as_saved.get(id(x), x) for x in context.to_save)
        region.cotangents = [Node(Special.INPUT, (), type, Site()) for type in types]
        optional = [
            position
            for position, x in enumerate(returned)
            if is_differentiable(x.dtype) and not _is_among(x, context.non_differentiable)
        ]
        if context.materialize_grads or not optional:
            region.gradients[None] = self._gradients(range(len(returned)))
            return
        if len(optional) > _MAX_OPTIONAL_COTANGENTS:
            raise self.recorder.fail(
                f"set_materialize_grads(False) can be captured for at most "
                f"{_MAX_OPTIONAL_COTANGENTS} differentiable results."
            )
        for count in range(1, len(optional) + 1):
            for present in itertools.combinations(optional, count):
                # Code may take it for granted that some cotangent is there.
                faults = (TypeError, AttributeError) if count < len(optional) else ()
                region.gradients[frozenset(present)] = self._gradients(present, *faults)

    def _gradients(self, present: Any, *faults: type[Exception]) -> Gradients:
        name, recorder = self.function.__name__, self.recorder
        has_vjp = self.function.vjp is not torch.autograd.Function.vjp
        backward = self.function.vjp if has_vjp else self.function.backward
        is_once = getattr(backward, "__code__", None) is _ONCE_DIFFERENTIABLE
        tensors = list(filter(_is_tensor, self.args))
        with recorder.region() as checks, contextlib.ExitStack() as modes:
            for device in ("cpu", "cuda"):
                if torch.is_autocast_enabled(device):
                    modes.enter_context(torch.autocast(device, enabled=False))
            given = (
                recorder.tensor_for(node) if position in present else None
                for position, node in enumerate(self.region.cotangents)
            )
            cotangents = [next(given) if _is_tensor(x) else None for x in self.results]
            is_boxed = getattr(self.function, "boxed_grads_call", False) and hasattr(
                torch.autograd.Function, "boxed_grads_call"
            )
            expected: tuple[type[Exception], ...] = (NotImplementedError, AssertionError, *faults)
            try:
                gradients = (backward.__wrapped__ if is_once else backward)(
                    self.context, *([cotangents] if is_boxed else cotangents)
                )
            except expected as error:
                # As in PyTorch, that is an error only once a gradient is wanted.
                never = recorder.value_of(torch.zeros((), dtype=torch.bool))
                failure = [Check(never, f"{name}.backward fails: {error}", recorder.site())]
                return [checked(recorder.value_of(torch.zeros_like(x)), failure) for x in tensors]
            gradients = gradients if isinstance(gradients, tuple | list) else (gradients,)
            if len(gradients) < len(self.args):
                raise recorder.fail(
                    f"{name}.backward returns {len(gradients)} gradient(s) for "
                    f"{len(self.args)} arguments."
                )
            nodes = [
                None if gradient is None else recorder.value_of(gradient.sum_to_size(x.shape))
                for x, gradient in zip(self.args, gradients, strict=False)
                if _is_tensor(x)
            ]
        if is_once:
            message = f"{name}.backward is once_differentiable, and has no derivative"
            site = replace(recorder.site(), autocast=None)
            nodes = [x and Node(Special.NO_GRADIENT, (x, message), x.type, site) for x in nodes]
        return [node and checked(node, checks) for node in nodes]
