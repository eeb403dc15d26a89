"""torch.compile(model, backend="plait"). Importing this registers the name."""

import collections
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from plait._error import Error
from plait._torch import internals
from plait._torch.capture.call import Capture
from plait._torch.capture.closure import Closure
from plait._torch.capture.dims import layout_of
from plait._torch.dynamo.compiled_call import CompiledCall
from plait._torch.importer import check_pytorch
from plait._torch.tracing.call_sites import is_library
from plait._torch.tracing.surroundings import Surroundings

_OPTIONS = ("numerics", "allow_tf32", "deterministic", "threads")
_MAX_VARIANTS = 64


def backend(module: Any, example_inputs: Any, *, options: Any = None, mode: Any = None) -> Any:
    if mode is not None or not set(options or ()) <= set(_OPTIONS):
        raise Error(f"the plait backend has no modes, and only the options {', '.join(_OPTIONS)}.")
    for node in module.graph.nodes:
        if internals.is_of_functorch(node.target):
            raise Error("the plait backend cannot compile torch.func's transforms. from_torch can.")
    return _Variants(module, dict(options or {})).__call__


class _Openness(NamedTuple):
    """What one compiled call serves any value of."""

    sizes: bool
    numbers: bool


class _Variants:
    """Dynamo may leave sizes and numbers open. Where Plait cannot, it compiles for each value."""

    def __init__(self, module: Any, options: dict[str, Any]) -> None:
        from plait._torch.dynamo.open_inputs import OpenInputs

        self._module = module
        self._options = options
        self._calls: collections.OrderedDict[Any, CompiledCall] = collections.OrderedDict()
        self._open = OpenInputs(list(module.graph.find_nodes(op="placeholder")))
        self._to_try = [
            _Openness(sizes, numbers)
            for sizes in dict.fromkeys([bool(self._open.sizes), False])
            for numbers in dict.fromkeys([bool(self._open.numbers), False])
        ]

    def __call__(self, *given: Any) -> Any:
        args = list(given)
        for position in self._open.wrapped:
            args[position] = args[position].item()
        call = self._call_for(args)
        sizes = {str(name): args[position] for position, name in self._open.sizes.items()}
        tensors = self._with_numbers_as_tensors(args)
        return call([x for x in tensors if isinstance(x, torch.Tensor)], sizes)

    def _call_for(self, args: list[Any]) -> CompiledCall:
        while True:
            key = (*self._descriptions(args), *_modes())
            call = self._calls.pop(key, None)
            try:
                self._calls[key] = call = (
                    call if call and not call.is_stale() else self._compile(args)
                )
            except Exception:  # PyTorch's ops refuse a symbolic size with errors of any class.
                if len(self._to_try) == 1:
                    raise
                del self._to_try[0]
                self._calls.clear()
                continue
            if len(self._calls) > _MAX_VARIANTS:
                self._calls.popitem(last=False)
            return call

    def _descriptions(self, args: list[Any]) -> Iterator[Any]:
        is_open, inputs = self._to_try[0], self._open
        for position, x in enumerate(args):
            if isinstance(x, torch.Tensor):
                is_named = is_open.sizes and position in inputs.shapes
                yield layout_of(x) if is_named else (x.shape, x.stride())
                yield x.dtype, x.device, x.requires_grad
            elif (
                is_open.sizes
                if position in inputs.sizes
                else is_open.numbers and position in inputs.numbers
            ):
                yield type(x)
            else:
                yield repr(x)  # which tells 1 from 1.0, and 0.0 from -0.0

    def _with_numbers_as_tensors(self, args: list[Any]) -> list[Any]:
        tensors = list(args)
        for position in self._open.numbers if self._to_try[0].numbers else ():
            dtype = torch.float64 if isinstance(args[position], float) else torch.int64
            tensors[position] = torch.scalar_tensor(args[position], dtype=dtype, device="cpu")
        return tensors

    def _compile(self, args: list[Any]) -> CompiledCall:
        check_pytorch()
        is_open, inputs = self._to_try[0], self._open
        shapes = {f"arg{i}": shape for i, shape in inputs.shapes.items() if is_open.sizes}
        capture = Capture(
            Surroundings(may_get_autocast=False),
            Closure(None),
            is_under_autograd=True,
            shapes=shapes,
        )
        grad_modes, has_grad = [], torch.is_grad_enabled()

        def run(traced: dict[str, Any]) -> Any:
            values, recorder = list(traced.values()), capture.recorder
            for position, name in inputs.sizes.items() if is_open.sizes else ():
                values[position] = recorder.sizes.integer(name)
            for position in inputs.numbers if is_open.numbers else ():
                values[position] = recorder.sizes.number(recorder.value_of(values[position]))
            result = _Interpreter(self._module, capture).run(*values)
            grad_modes.append(torch.is_grad_enabled())
            torch.set_grad_enabled(has_grad)  # A graph may end in the middle of a `no_grad`.
            return result

        arguments = {f"arg{i}": x for i, x in enumerate(self._with_numbers_as_tensors(args))}
        with torch.set_grad_enabled(has_grad):
            captured = capture.run(run, arguments)
        return CompiledCall(captured, grad_modes[0], self._options)


def _modes() -> list[Any]:
    halves = [torch.is_autocast_enabled(d) and torch.get_autocast_dtype(d) for d in ("cpu", "cuda")]
    return [torch.is_grad_enabled(), *halves]


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, module: Any, capture: Capture) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._capture = capture

    def run_node(self, node: Any) -> Any:
        frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
        for file, line in frames:
            if not is_library(file):
                self._capture.recorder.origin = (file, int(line), "")
        return super().run_node(node)

    def call_method(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target == "item" and not isinstance(args[0], torch.Tensor):
            return args[0]
        return super().call_method(target, args, kwargs)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is torch.ops.higher_order.tag_activation_checkpoint:
            return _Interpreter(args[0], self._capture).run(*args[1:])
        return super().call_function(target, args, kwargs)


internals.register_backend(backend, "plait")
