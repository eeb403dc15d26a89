"""Runs PyTorch code on tensors without data, and turns its ops into Nodes."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch

from plait._error import Error
from plait._torch import internals
from plait._torch.ir.nodes import Node, Site, Special, Type, aten, next_serial_number, type_of
from plait._torch.ir.trees import tensors_in
from plait._torch.tracing.aliasing import Functionalizer, Variable
from plait._torch.tracing.call_sites import CallSites
from plait._torch.tracing.numbers import BRANCHES, UnknownNumber
from plait._torch.tracing.outside import Outside, can_be_input
from plait._torch.tracing.surroundings import Surroundings

Result = TypeVar("Result")

NOT_PASSED = (
    "a tensor that is neither an argument nor a module's parameter or buffer.\n"
    "Pass it as an argument, or make it a buffer."
)
# A trace patches PyTorch's classes while it runs.
_one_at_a_time = threading.RLock()


@dataclass(frozen=True)
class Check:
    """An assertion of the function's."""

    condition: Node
    message: str
    site: Site


def checked(value: Node, checks: list[Check]) -> Node:
    for check in checks:
        site = replace(check.site, grad_enabled=True, autocast=None)
        value = Node(Special.CHECK, (value, check.condition, check.message), value.type, site)
    return value


class Recorder:
    """Its methods but `run` are for the function that `run` calls."""

    def __init__(self, is_under_autograd: bool = False) -> None:
        self.is_under_autograd = is_under_autograd
        self.call_sites = CallSites()
        self.origin: tuple[str, int, str] | None = None  # overrides the Python stack
        self.functionalizer = Functionalizer()
        self.outside = Outside()
        self.surroundings: Surroundings | None = None  # while the user's code runs
        self.checks: list[Check] = []  # of the innermost region
        # For the input of a region, a serial number from just before that region.
        self.region_of_input: dict[Node, int] = {}
        self._region_starts: list[int] = []
        self.num_calls = 0
        self.is_in_module: Callable[[Any], bool] = lambda _: False
        self._variables: dict[int, tuple[Any, Variable]] = {}  # by the id of a tensor with data
        self._stand_ins: dict[int, Any] = {}  # likewise
        self._pending: list[tuple[Any, Site]] = []
        self._autocast_regions = 0
        self._names_type = False
        self._thread = threading.get_ident()
        self._last_site = Site()
        self._last_op: Any = None

    def run(self, fn: Callable[[], Result], interceptor: Any) -> Result:
        from plait._torch.tracing.size_environment import Environment

        results = []
        self.sizes = Environment(self.fail, lambda: None if self.is_recording() else self._last_op)

        def traced(tracer: internals.Tracer) -> None:
            self._tracer = tracer
            try:
                with (
                    tracer.reporting_to(self._note),
                    self.sizes.kept_in_arguments(tracer.fx),
                    interceptor,
                ):
                    results.append(fn())
                    self.catch_up()
            except internals.errors_for_lack_of_data() as error:
                raise Error(f"{self._last_site}: from_torch: {BRANCHES}") from error
            except TypeError as error:
                if UnknownNumber.__name__ not in str(error):
                    raise
                raise Error(f"{self._last_site}: from_torch: {BRANCHES}") from error

        has_grad = torch.is_grad_enabled()  # which leaving inference mode would turn on
        with _one_at_a_time, torch.inference_mode(False), torch.set_grad_enabled(has_grad):
            internals.trace(traced, self.sizes)
        return results[0]

    def is_recording(self) -> bool:
        """False on other threads, and inside the implementation of an op."""
        return threading.get_ident() == self._thread and internals.is_tracing()

    def is_autocast_decided(self) -> bool:
        """Whether a later autocast would leave the ops of this place alone."""
        return self._autocast_regions > 0 or any(map(torch.is_autocast_enabled, ("cpu", "cuda")))

    def site(self, device: Any = None) -> Site:
        kind = getattr(device, "type", "cpu")
        autocast = False if self._autocast_regions else None
        if kind != "meta" and torch.is_autocast_enabled(kind):
            autocast = torch.get_autocast_dtype(kind)
        where = self.origin or self.call_sites.current()
        has_grad = torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
        return Site(*where, has_grad, autocast, self._names_type)

    def fail(self, message: str) -> Error:
        return Error(f"{self.site()}: from_torch: {message}")

    def new_input(self, type: Type, fixed: str = "") -> tuple[Node, Any]:
        node = Node(Special.INPUT, (), type, Site())
        if self._region_starts:
            self.region_of_input[node] = self._region_starts[-1]
        return node, self.tensor_for(node, fixed)

    def tensor_for(self, node: Node, fixed: str = "") -> Any:
        """A traced tensor whose value is `node`."""
        return self._tensor_for(self.functionalizer.new_variable(node, fixed))

    def take_flags(self, node: Node, example: Any) -> None:
        with internals.untraced():
            node.requires_grad, node.is_leaf = example.requires_grad, example.is_leaf
            node.had_grad = example.is_leaf and example.grad is not None
        if self.is_under_autograd and not node.requires_grad:
            node.has_gradient = node.reads_gradient = False

    def stand_in_for(self, real: Any, traced: Any) -> None:
        self._variables[id(real)] = (real, self.variable_of(traced))
        self._stand_ins[id(real)] = traced

    def has_read(self, real: Any) -> bool:
        return id(real) in self._variables

    def traced(self, tensor: Any) -> Any:
        """The tensor itself, or what stands in for it if it has data."""
        if internals.is_traced(tensor):
            return tensor
        if id(tensor) not in self._stand_ins:
            with internals.unintercepted():
                variable = self._variable_of_real(tensor, self.site(), may_be_internal=False)
            self._stand_ins[id(tensor)] = self._tensor_for(variable)
        return self._stand_ins[id(tensor)]

    def variable_of(self, tensor: Any) -> Variable:
        call = self._fx_node(self.traced(tensor))
        self.catch_up()
        variable: Variable = self.functionalizer.variables[call]
        return variable

    def value_of(self, tensor: Any) -> Node:
        return self.variable_of(tensor).read()

    def record(self, op: Any, args: Any, make_results: Callable[[Any, Any], Any]) -> Any:
        """For an op that is slow without data. `make_results` gets it and its arguments."""
        traced = internals.map_only(torch.Tensor, self.traced, args)
        return self._tracer.record(op, traced, lambda: make_results(op, traced))

    def stands_for_view(self, copy: Any, base: Any) -> None:
        """A write into either would not show in the other, and so is refused."""
        for tensor in (base, copy):
            self.variable_of(tensor).memory.fixed = (
                f"a tensor that shares memory with a view at {self.site()}, whose "
                "index is a tensor.\nWrite into a clone."
            )

    def add_check(self, condition: Any, message: str) -> None:
        """The run fails unless the tensor `condition` is true everywhere."""
        self.checks.append(Check(self.value_of(condition.all().bool()), message, self.site()))

    @contextlib.contextmanager
    def region(self) -> Iterator[list[Check]]:
        """In this block, tensors from before it cannot be written. It has checks of its own."""
        self.catch_up()
        outer, self.checks = self.checks, []
        self.functionalizer.depth += 1
        self._region_starts.append(next_serial_number())
        try:
            yield self.checks
            self.catch_up()
        finally:
            self.functionalizer.depth -= 1
            self._region_starts.pop()
            self.checks = outer

    @contextlib.contextmanager
    def naming_a_type(self) -> Iterator[None]:
        """The ops of this block are a cast that the user wrote."""
        self._names_type = True
        try:
            yield
        finally:
            self._names_type = False

    def _tensor_for(self, variable: Variable) -> Any:
        tensor = variable.value.type.make()
        self.catch_up()
        self.functionalizer.variables[self._fx_node(tensor)] = variable
        return tensor

    def _variable_of_real(self, tensor: Any, site: Site, may_be_internal: bool) -> Variable:
        """With `may_be_internal`, it came by native code, which may have made it itself."""
        if id(tensor) not in self._variables:
            with internals.untraced():
                problem = problem_of(tensor, self.is_under_autograd, may_be_sparse=True)
            if problem:
                raise Error(f"{site}: from_torch: this reads a tensor that {problem}")
            is_in_module = self.is_in_module(tensor)
            is_writable = is_in_module or self.is_under_autograd
            if can_be_input(tensor) and (is_in_module or not may_be_internal):
                node = self.outside.new_input(tensor)
                self.take_flags(node, tensor)
            else:
                node, is_writable = _constant(tensor, site), False
                self.outside.pin(tensor, site)
            variable = self.functionalizer.new_variable(node, "" if is_writable else NOT_PASSED)
            variable.memory.depth = 0
            self._variables[id(tensor)] = (tensor, variable)
        return self._variables[id(tensor)][1]

    def _fx_node(self, tensor: Any) -> Any:
        if (node := self._tracer.node_of(tensor)) is None:
            raise self.fail("a tensor was made by code that PyTorch cannot trace.")
        return node

    def _note(self, call: Any) -> Any:
        if call.target is internals.ENTER_AUTOCAST:
            self._autocast_regions += 1
        elif call.target is internals.EXIT_AUTOCAST:
            self._autocast_regions -= 1
        elif call.target is not internals.SET_GRAD_ENABLED:
            self.check_transforms()
            with internals.unintercepted():
                values = tensors_in([operand.meta.get("val") for operand in call.all_input_nodes])
                devices = [value.device for value in values]
            self._last_site = self.site(max(devices, key=lambda d: d.type != "cpu", default=None))
            self._pending.append((call, self._last_site))
            self._last_op = call.target
            self.num_calls += 1
        return call

    def check_transforms(self) -> None:
        if internals.in_functorch_transform():
            raise self.fail("this transform of torch.func's cannot be captured.")

    def catch_up(self) -> None:
        """Converts the FX nodes so far. A node has its result's type only once its op has run."""
        pending, self._pending = self._pending, []
        with internals.unintercepted():
            for call, site in pending:
                if call.op == "get_attr":
                    self.functionalizer.variables[call] = self._attribute(call, site)
                else:
                    self.functionalizer.add_call(call, site)

    def _attribute(self, call: Any, site: Site) -> Any:
        value = self._tracer.attribute(call)
        if internals.is_traced(value):
            raise Error(f"{site}: from_torch: this reads a tensor that PyTorch could not trace.")
        if not isinstance(value, torch.Tensor):
            return value
        if any(user.target is aten.lift_fresh_copy.default for user in call.users):
            return self.functionalizer.new_variable(_constant(value, site), NOT_PASSED)
        # TorchScript passes it by the interceptor.
        return self._variable_of_real(value, site, may_be_internal=True)


def _constant(tensor: Any, site: Site) -> Node:
    return Node(Special.CONSTANT, (tensor,), type_of(tensor), replace(site, grad_enabled=True))


def has_tangent(tensor: Any) -> bool:
    return torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None


def problem_of(tensor: Any, is_under_autograd: bool, may_be_sparse: bool = False) -> str:
    """What a graph would lose of a tensor with data, as the end of a sentence."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or (
        type_of(tensor).problem and not may_be_sparse
    ):
        return "is not a plain, dense tensor."
    if is_under_autograd:  # which runs the hooks itself
        return ""
    if internals.with_gradient_hooks([tensor]):
        return "has a gradient hook, which cannot be captured.\nUse an autograd.Function."
    if has_tangent(tensor):
        return "has a forward-mode tangent, which cannot be captured.\nTake the jvp of the graph."
    if tensor.requires_grad and tensor.is_leaf and tensor.grad_dtype != tensor.dtype:
        return "has a grad_dtype of its own, which cannot be captured."
    return ""
