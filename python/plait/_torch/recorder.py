"""Runs PyTorch code on tensors without data, under make_fx, and turns its ops into Nodes.

The trace is taken before dispatch, where `linear`, `layer_norm` and their like are still one op.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.symbolic_shapes import (
    GuardOnDataDependentSymNode,
    PendingUnbackedSymbolNotFound,
    ShapeEnv,
)

from plait._error import Error
from plait._torch.aliasing import Functionalizer, Variable
from plait._torch.call_sites import CallSites
from plait._torch.interception import Interceptor
from plait._torch.nodes import Node, Site, Special, Type, type_of
from plait._torch.trees import tensors_in

Result = TypeVar("Result")

_CONSTANT = (
    "a tensor that is neither an argument nor a parameter or buffer of the module, so the graph "
    "holds it as a constant.\nPass it, or its module, as an argument."
)
_NEEDS_DATA = (
    DataDependentOutputException,
    DynamicOutputShapeException,
    GuardOnDataDependentSymNode,
    PendingUnbackedSymbolNotFound,
)
# make_fx patches PyTorch's classes while it runs.
_one_at_a_time = threading.RLock()


class Recorder:
    """Its methods but `run` are for the function that `run` calls."""

    def __init__(self) -> None:
        self.call_sites = CallSites()
        self.origin: tuple[str, int, str] | None = None  # overrides the Python stack
        self.functionalizer = Functionalizer()
        self.constants: dict[int, Node] = {}  # by the id of the real tensor
        self._stand_ins: dict[int, tuple[Any, Any]] = {}
        self._pending: list[tuple[Any, Site]] = []
        self._autocast_regions = 0
        self._names_type = False
        self._thread = threading.get_ident()
        self._tracer: Any = None
        self._last_site = Site()

    def run(self, fn: Callable[[], Result]) -> Result:
        results = []

        def traced() -> None:
            self._tracer = proxy_tensor.get_proxy_mode().tracer
            create_node = self._tracer.create_node
            self._tracer.create_node = lambda *a, **k: self._note(create_node(*a, **k))
            try:
                with Interceptor(self):
                    results.append(fn())
            except _NEEDS_DATA as error:
                raise Error(
                    f"{self._last_site}: from_torch: the program branches on a tensor's value, or "
                    'takes a size from it.\nUse torch.where, or torch.compile(backend="plait"), '
                    "which breaks the graph there."
                ) from error
            finally:
                del self._tracer.create_node

        fake = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True)
        has_grad = torch.is_grad_enabled()  # which leaving inference mode would turn on
        with _one_at_a_time, torch.inference_mode(False), torch.set_grad_enabled(has_grad), fake:
            proxy_tensor.make_fx(traced, pre_dispatch=True)()
        return results[0]

    def is_recording(self) -> bool:
        """False on other threads, and inside the implementation of an op."""
        return threading.get_ident() == self._thread and proxy_tensor.get_proxy_mode() is not None

    def site(self, device: Any = None) -> Site:
        kind = getattr(device, "type", "cpu")
        autocast = False if self._autocast_regions else None
        if kind != "meta" and torch.is_autocast_enabled(kind):
            autocast = torch.get_autocast_dtype(kind)
        where = self.origin or self.call_sites.current()
        return Site(*where, torch.is_grad_enabled(), autocast, self._names_type)

    def fail(self, message: str) -> Error:
        return Error(f"{self.site()}: from_torch: {message}")

    def new_input(self, type: Type, fixed: str = "") -> tuple[Node, Any]:
        node = Node(Special.INPUT, (), type, Site())
        return node, self.tensor_for(node, fixed)

    def tensor_for(self, node: Node, fixed: str = "") -> Any:
        """A traced tensor whose value is `node`."""
        tensor = node.type.make()
        self._catch_up()
        variable = self.functionalizer.new_variable(node, fixed)
        self.functionalizer.variables[self._fx_node(tensor)] = variable
        return tensor

    def stand_in_for(self, real: Any, traced: Any) -> None:
        self._stand_ins[id(real)] = (real, traced)

    def traced(self, tensor: Any) -> Any:
        """The tensor itself, or what stands in for it if it has data."""
        if isinstance(tensor, FakeTensor):
            return tensor
        if id(tensor) not in self._stand_ins:
            with torch._C.DisableTorchFunction():
                node = self._constant(tensor)
            self.stand_in_for(tensor, self.tensor_for(node, _CONSTANT))
        return self._stand_ins[id(tensor)][1]

    def variable_of(self, tensor: Any) -> Variable:
        call = self._fx_node(self.traced(tensor))
        self._catch_up()
        variable: Variable = self.functionalizer.variables[call]
        return variable

    def value_of(self, tensor: Any) -> Node:
        return self.variable_of(tensor).read()

    @contextlib.contextmanager
    def region(self) -> Iterator[None]:
        """In this block, tensors from before it cannot be written."""
        self._catch_up()
        self.functionalizer.depth += 1
        try:
            yield
            self._catch_up()
        finally:
            self.functionalizer.depth -= 1

    @contextlib.contextmanager
    def naming_a_type(self) -> Iterator[None]:
        """The ops of this block are a cast that the user wrote."""
        self._names_type = True
        try:
            yield
        finally:
            self._names_type = False

    def _constant(self, tensor: Any) -> Node:
        node = Node(Special.CONSTANT, (tensor,), type_of(tensor), self.site())
        self.constants[id(tensor)] = node
        return node

    def _fx_node(self, tensor: Any) -> Any:
        slot = proxy_tensor.get_proxy_slot(tensor, self._tracer, None)
        if slot is None:
            raise self.fail("a tensor was made by code that PyTorch cannot trace.")
        return slot.proxy.node

    def _note(self, call: Any) -> Any:
        if call.target is torch.amp.autocast_mode._enter_autocast:
            self._autocast_regions += 1
        elif call.target is torch.amp.autocast_mode._exit_autocast:
            self._autocast_regions -= 1
        elif call.target is not torch._C._set_grad_enabled:
            if torch._C._are_functorch_transforms_active():
                raise self.fail(
                    "of torch.func's transforms, only grad, grad_and_value and vmap can be "
                    "captured."
                )
            with torch._C.DisableTorchFunction():
                values = tensors_in([operand.meta.get("val") for operand in call.all_input_nodes])
                devices = [value.device for value in values]
            self._last_site = self.site(max(devices, key=lambda d: d.type != "cpu", default=None))
            self._pending.append((call, self._last_site))
        return call

    def _catch_up(self) -> None:
        """Converts the FX nodes so far. A node has its result's type only once its op has run."""
        pending, self._pending = self._pending, []
        with torch._C.DisableTorchFunction():
            for call, site in pending:
                if call.op == "get_attr":
                    self.functionalizer.variables[call] = self._attribute(call, site)
                else:
                    self.functionalizer.add_call(call, site)

    def _attribute(self, call: Any, site: Site) -> Any:
        value = getattr(self._tracer.root, call.target)
        if isinstance(value, FakeTensor):
            raise Error(f"{site}: from_torch: this reads a tensor that PyTorch could not trace.")
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) in self._stand_ins:  # TorchScript passes it by the interceptor
            return self.functionalizer.variables[self._fx_node(self._stand_ins[id(value)][1])]
        node = self._constant(value)
        node.site = replace(site, grad_enabled=True)
        return self.functionalizer.new_variable(node, _CONSTANT)
