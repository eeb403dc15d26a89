"""From a Python callable and example arguments to named Nodes."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from plait._error import Error
from plait._torch import internals
from plait._torch.capture import jacobians
from plait._torch.capture.autograd import Autograd, as_variable
from plait._torch.capture.checkpoints import Recomputation
from plait._torch.capture.closure import Closure
from plait._torch.capture.control_flow import ControlFlow
from plait._torch.capture.dims import named_type
from plait._torch.capture.functions import Functions
from plait._torch.capture.hooks import Hooks
from plait._torch.capture.module_state import Met, ModuleState
from plait._torch.capture.regions import Transforms
from plait._torch.ir.nodes import Node, Site, Special, aten, in_order, type_of
from plait._torch.ir.sizes import Size
from plait._torch.ir.trees import map_tensors, named_tensors, tensors_in
from plait._torch.tracing.aliasing import Variable
from plait._torch.tracing.autograd_flags import AutogradFlags
from plait._torch.tracing.interception import Interceptor
from plait._torch.tracing.module_methods import traceable_methods
from plait._torch.tracing.numbers import UnknownNumber
from plait._torch.tracing.outside import Outside
from plait._torch.tracing.recorder import Check, Recorder, problem_of
from plait._torch.tracing.surroundings import Surroundings


@dataclass
class Captured:
    flags: AutogradFlags
    outside: Outside
    modules: ModuleState
    refusals: list[tuple[Any, str, Site]]  # calls that may do more than give a result
    inputs: dict[str, Node] = field(default_factory=dict)
    optional: set[str] = field(default_factory=set)  # inputs that a graph has only if it reads them
    roles: dict[str, str] = field(default_factory=dict)  # of the inputs that are not data
    bound: dict[str, Any] = field(default_factory=dict)  # what the function has found outside
    outputs: dict[str, Node] = field(default_factory=dict)
    updates: dict[str, Node] = field(default_factory=dict)  # the last values of mutated inputs
    assigned: set[str] = field(default_factory=set)  # those that were replaced, not written into
    checks: list[Check] = field(default_factory=list)
    variables: dict[str, Variable] = field(default_factory=dict)  # of inputs and outputs
    result: Any = None  # as it was returned, with traced tensors

    def results(self) -> dict[str, Node]:
        return self.outputs | {f"updated.{name}": node for name, node in self.updates.items()}

    def roots(self) -> dict[str, Node]:
        return self.results() | {f"check.{i}": x.condition for i, x in enumerate(self.checks)}


def argument_names(fn: Any, args: Any, kwargs: Any) -> list[str]:
    """The names of the positional arguments of a call."""
    try:
        signature = inspect.signature(fn)
    except ValueError:  # a built-in function
        return [f"arg{position}" for position in range(len(args))]
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise Error(
            f"from_torch: the example arguments do not fit the function: {error}."
        ) from None
    parameters = signature.parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names += [f"arg{position}" for position in range(len(names), len(args))]
    return names[: len(args)]


def takes_keyword(fn: Any, name: str) -> bool:
    try:
        inspect.signature(fn).bind_partial(**{name: None})
    except TypeError:
        return False
    except ValueError:  # a built-in function
        pass
    return True


class Capture:
    """One call of a function."""

    def __init__(
        self,
        surroundings: Surroundings,
        closure: Closure,
        is_under_autograd: bool = False,
        shapes: Mapping[str, Sequence[Size]] | None = None,
    ) -> None:
        """Under autograd, just what requires grad is differentiated. Otherwise any input may be.

        `shapes` has those with named sizes, by input.
        """
        self._shapes = shapes or {}
        self.recorder = recorder = Recorder(is_under_autograd)
        self._interceptor = Interceptor(recorder)
        self._hooks = Hooks(recorder)
        self._autograd = Autograd(recorder, self._interceptor.flags, self._check_hooks)
        self._interceptor.handlers |= self._autograd.handlers
        self._surroundings = surroundings
        self._closure = closure
        self._state = ModuleState(recorder.call_sites.name_modules)
        self._captured = Captured(
            self._interceptor.flags, recorder.outside, self._state, recorder.functionalizer.refusals
        )
        self._tensors: dict[str, Any] = {}  # the traced tensor of each input
        self._names: dict[int, str] = {}  # by the id of a tensor that is an input, but no argument
        recorder.is_in_module = lambda tensor: id(tensor) in self._state.places

    def run(
        self, fn: Callable[[dict[str, Any]], Any], arguments: dict[str, Any], owner: Any = None
    ) -> Captured:
        """Calls `fn` with traced copies of the named trees. `owner` is the module that it runs."""
        try:
            self.recorder.run(lambda: self._call(fn, arguments, owner), self._interceptor)
        finally:
            self._state.restore()
        return self._captured

    def _call(self, fn: Any, arguments: dict[str, Any], owner: Any) -> None:
        captured, recorder = self._captured, self.recorder
        if owner is not None:
            self._add_module(owner, "params", "buffers")
        traced = {name: self._add_argument(name, tree) for name, tree in arguments.items()}
        with self._intercepting():
            captured.result = fn(traced)
            self._hooks.check()
        self._autograd.finish()

        for number in internals.flatten(captured.result)[0]:
            if isinstance(number, UnknownNumber):
                number.refuse()
        for name, tensor in named_tensors(captured.result, "out"):
            captured.variables[name] = recorder.variable_of(tensor)
            captured.outputs[name] = captured.variables[name].read()
        replaced = {
            path: x
            for name, tree in traced.items()
            for path, x in named_tensors(tree, name)
            if self._fits(path, x)
        }
        recorder.catch_up()
        self._add_outside()
        self._add_updates(replaced | self._assigned_attributes())
        captured.flags.finish()
        for name in captured.roles:
            if (flag := captured.flags.inputs_set.get(captured.inputs[name])) is not None:
                captured.roles[name] = _role(flag)
        captured.checks = recorder.checks

    def _check_hooks(self) -> None:
        with self._interceptor:  # which is off while it handles a call
            self._hooks.check()

    def _add_updates(self, replaced: dict[str, Any]) -> None:
        captured = self._captured
        for name in captured.inputs:
            if name in replaced and replaced[name] is not self._tensors.get(name):
                captured.updates[name] = self.recorder.value_of(replaced[name])
                captured.assigned.add(name)
            elif captured.variables[name].memory.version:
                captured.updates[name] = captured.variables[name].read()

    def _fits(self, name: str, tensor: Any) -> bool:
        if name not in self._captured.inputs:
            return False
        type = self._captured.inputs[name].type
        return bool(type.dtype == tensor.dtype and type.has_shape_of(type_of(tensor)))

    def _name_input(self, name: str, node: Node, variable: Variable) -> None:
        if name in self._captured.inputs:
            raise Error(f"from_torch: two inputs would be called '{name}'. Rename an argument.")
        self._captured.inputs[name], self._captured.variables[name] = node, variable

    def _add_input(self, name: str, example: Any) -> Any:
        with internals.untraced():
            if problem := problem_of(example, self.recorder.is_under_autograd):
                raise Error(f"from_torch: '{name}' {problem}")
            type = (
                named_type(example, self._shapes[name])
                if name in self._shapes
                else type_of(example)
            )
        node, tensor = self.recorder.new_input(type)
        self.recorder.take_flags(node, example)
        self._name_input(name, node, self.recorder.variable_of(tensor))
        self._tensors[name] = tensor
        return tensor

    def _add_argument(self, name: str, tree: Any) -> Any:
        return map_tensors(tree, name, self._add_input, lambda n, x: self._add_module(x, n, n))

    def _add_module(self, module: Any, params: str, buffers: str) -> None:
        captured = self._captured
        self._state.meet(module, (params, buffers))
        named = {f"{params}.{name}": x for name, x in module.named_parameters()}
        named_buffers = {f"{buffers}.{name}": x for name, x in module.named_buffers()}
        captured.optional.update(named_buffers)
        for name, tensor in (named | named_buffers).items():
            if id(tensor) not in self._names:
                self._names[id(tensor)] = name
                self.recorder.stand_in_for(tensor, self._add_input(name, tensor))
                captured.roles[name] = _role(name in named and captured.inputs[name].requires_grad)

    def _add_outside(self) -> None:
        """An attribute of a module goes into that module's tree, and the rest into the closure."""
        captured = self._captured
        for node in self.recorder.outside.inputs:
            tensor = node.outside
            if id(tensor) in self._state.places:
                met, key = self._state.places[id(tensor)]
                if not met.root.trees:
                    met.root.trees = (self._closure.name_of(met.root.module),)
                    captured.bound[met.root.trees[0]] = met.root.module
                name = f"{met.root.trees[-1]}.{met.path}{key}"
            else:
                name = self._closure.name_of(tensor)
                captured.bound[name] = tensor
            self._names[id(tensor)] = name
            self._name_input(name, node, self.recorder.variable_of(tensor))
            captured.roles[name] = _role(node.requires_grad)
            captured.optional.add(name)

    def _assigned_attributes(self) -> dict[str, Any]:
        assigned = {}
        for met, attribute, old, new in self._state.assignments():
            name = self._names.get(id(old))
            if name is not None and isinstance(new, torch.Tensor) and self._fits(name, new):
                if not self._is_unchanged(name, new):
                    assigned[name] = new
            elif name is not None and not self._is_cache(new):
                raise Error(f"from_torch: the call gives '{name}' a value of another type.")
            elif self._carries_state(met, attribute, old, new):
                raise Error(
                    f"from_torch: the call reads {type(met.module).__name__}.{attribute} and then "
                    "replaces it, and the graph would lose that.\nMake it a buffer that keeps its "
                    "type and shape."
                )
        return assigned

    def _is_unchanged(self, name: str, tensor: Any) -> bool:
        """As after `self.table = self.table.to(x.dtype)`, with the type that it has."""
        own = self._captured.variables[name]
        chain = self.recorder.variable_of(tensor).chain()
        views = [getattr(link.view and link.view.op, "overloadpacket", None) for link in chain[:-1]]
        return chain[-1] is own and all(view in (aten.alias, aten.to) for view in views)

    def _is_cache(self, value: Any) -> bool:
        """Whether `value` holds constants, which each call may as well compute again."""
        return all(self.recorder.value_of(x).is_constant for x in tensors_in(value))

    def _carries_state(self, met: Met, attribute: str, old: Any, new: Any) -> bool:
        if self._is_cache(new):
            return False
        still_there = set(map(id, tensors_in(new)))
        if any(self.recorder.has_read(x) and id(x) not in still_there for x in tensors_in(old)):
            return True
        # As in `h = zeros if self.h is None else self.h`. What only weights decide is a cache too.
        captured = self._captured
        data = {node for name, node in captured.inputs.items() if name not in captured.roles}
        sources = in_order(
            map(self.recorder.value_of, filter(internals.is_traced, tensors_in(new)))
        )
        return attribute in met.read and any(x.op is Special.INPUT and x in data for x in sources)

    @contextlib.contextmanager
    def _intercepting(self) -> Iterator[None]:
        recorder, transforms = self.recorder, Transforms(self.recorder)
        derivatives, control_flow = jacobians.Jacobians(recorder), ControlFlow(recorder)
        is_ours = recorder.is_recording

        def before_call(module: Any, _: Any) -> None:
            if not is_ours():
                return
            if met := self._state.meet(module):
                met.is_called = True
            if internals.has_backward_hook(module):
                raise recorder.fail(
                    f"a {type(module).__name__} has a backward hook, which cannot be captured."
                )

        def is_tensor_check(condition: Any) -> bool:
            return is_ours() and isinstance(condition, torch.Tensor | UnknownNumber)

        def check(condition: Any, message: Any) -> None:
            text = message() if callable(message) else message
            recorder.add_check(
                getattr(condition, "tensor", condition), str(text or "a check fails")
            )

        recorder.surroundings = self._surroundings
        try:
            with (
                torch.nn.modules.module.register_module_forward_pre_hook(before_call),
                internals.diverting_from_numpy(is_ours),
                internals.diverting_checks(is_tensor_check, check),
                internals.diverting_grad(is_ours, transforms.grad_and_value),
                internals.diverting_vmap(is_ours, transforms.vmap),
                internals.diverting_vjp(is_ours, derivatives.vjp),
                internals.diverting_jvp(is_ours, derivatives.jvp, derivatives.linearize),
                internals.diverting_basis(is_ours, jacobians.basis_in_chunks),
                internals.diverting_functional(
                    is_ours, jacobians.prepared_inputs, jacobians.forward_jacobian
                ),
                internals.diverting_control_flow(is_ours, control_flow.cond, control_flow.scan),
                internals.diverting_checkpoints(is_ours, lambda: Recomputation(recorder).finish),
                internals.diverting_variables(is_ours, as_variable),
                internals.diverting_hooks(is_ours, self._hooks.register),
                internals.diverting_functions(is_ours, Functions(recorder).apply),
                traceable_methods(is_ours, recorder.fail),
                self._state.watching_attributes(),
                self._surroundings.watched(recorder.fail, recorder.is_autocast_decided),
            ):
                yield
        finally:
            recorder.surroundings = None


def _role(requires_grad: bool) -> str:
    return "trainable" if requires_grad else "frozen"
