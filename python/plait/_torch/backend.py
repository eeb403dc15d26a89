"""torch.compile(model, backend="plait"). Importing this registers the name."""

import collections
import re
from typing import Any

import torch

from plait._error import Error
from plait._torch import internals
from plait._torch.capture.call import Capture
from plait._torch.capture.closure import Closure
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


class _Variants:
    """Dynamo may leave sizes and numbers open. Each set of them is compiled at its first call."""

    def __init__(self, module: Any, options: dict[str, Any]) -> None:
        self._module = module
        self._options = options
        self._calls: collections.OrderedDict[Any, CompiledCall] = collections.OrderedDict()
        # A Python float that has changed once comes as a tensor, which the graph only unwraps.
        self._is_number = [
            bool(node.users) and all(user.target == "item" for user in node.users)
            for node in module.graph.find_nodes(op="placeholder")
        ]

    def __call__(self, *given: Any) -> Any:
        args = [
            x.item() if is_number else x
            for x, is_number in zip(given, self._is_number, strict=True)
        ]
        key = (*map(_description, args), *_modes())
        call = self._calls.pop(key, None)
        if call is None or call.is_stale():
            call = self._compile(args)
        self._calls[key] = call
        if len(self._calls) > _MAX_VARIANTS:
            self._calls.popitem(last=False)
        return call([x for x in args if isinstance(x, torch.Tensor)])

    def _compile(self, args: list[Any]) -> CompiledCall:
        check_pytorch()
        capture = Capture(
            Surroundings(may_get_autocast=False), Closure(None), is_under_autograd=True
        )
        grad_modes, has_grad = [], torch.is_grad_enabled()

        def run(traced: dict[str, Any]) -> Any:
            result = _Interpreter(self._module, capture).run(*traced.values())
            grad_modes.append(torch.is_grad_enabled())
            torch.set_grad_enabled(has_grad)  # A graph may end in the middle of a `no_grad`.
            return result

        with torch.set_grad_enabled(has_grad):
            captured = capture.run(run, {f"arg{i}": x for i, x in enumerate(args)})
        return CompiledCall(captured, grad_modes[0], self._options)


def _description(x: Any) -> Any:
    if isinstance(x, torch.Tensor):
        return x.shape, x.stride(), x.dtype, x.device, x.requires_grad
    return repr(x)  # which tells 1 from 1.0, and 0.0 from -0.0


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
