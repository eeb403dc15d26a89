"""The compiled calls of one graph: several, where Plait cannot leave open what Dynamo does."""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from plait._error import Error
from plait._torch.capture.call import Capture
from plait._torch.capture.closure import Closure
from plait._torch.capture.dims import layout_of
from plait._torch.dynamo.compiled_call import CompiledCall
from plait._torch.dynamo.interpreter import Interpreter
from plait._torch.dynamo.open_inputs import OpenInputs
from plait._torch.lowering.builder import UnsupportedOps
from plait._torch.tracing.surroundings import Surroundings

_MAX_VARIANTS = 64
# Sizes of this many calls, and of a quarter of all, are imported as fixed ones too. Masks and
# positions are then constants, so that attention knows a causal mask.
_USUAL_CALLS = 32
_REMEMBERED_CALLS = 1024


class Refused(Exception):
    """The graph cannot be imported, and nothing has run."""

    def __init__(self, reason: str, culprits: dict[str, str]) -> None:
        self.reason = reason
        self.culprits = culprits  # a reason for each node, by name, if any is known


class _Openness(NamedTuple):
    """What one compiled call serves any value of."""

    sizes: bool
    numbers: bool


class Variants:
    def __init__(self, module: Any, options: dict[str, Any]) -> None:
        self._module = module
        self._options = options
        self._calls: collections.OrderedDict[Any, CompiledCall] = collections.OrderedDict()
        self._open = OpenInputs(list(module.graph.find_nodes(op="placeholder")))
        self._to_try = [
            _Openness(sizes, numbers)
            for sizes in dict.fromkeys([bool(self._open.sizes), False])
            for numbers in dict.fromkeys([bool(self._open.numbers), False])
        ]
        self._latest: collections.deque[Any] = collections.deque(maxlen=_REMEMBERED_CALLS)

    def __call__(self, *given: Any) -> Any:
        args = list(given)
        for position in self._open.wrapped:
            args[position] = args[position].item()
        sizes = self._open.values(args)
        is_usual = self._to_try[0].sizes and self._is_usual(tuple(sizes.values()))
        while True:
            is_open = _Openness(self._to_try[0].sizes and not is_usual, self._to_try[0].numbers)
            try:
                call = self._call_for(args, is_open)
                break
            except Refused:
                if len(self._to_try) == 1:
                    raise
                del self._to_try[0]
        tensors = self._with_numbers_as_tensors(args, is_open)
        return call([x for x in tensors if isinstance(x, torch.Tensor)], sizes)

    def _is_usual(self, sizes: tuple[int, ...]) -> bool:
        self._latest.append(sizes)
        return self._latest.count(sizes) >= max(_USUAL_CALLS, len(self._latest) // 4)

    def _call_for(self, args: list[Any], is_open: _Openness) -> CompiledCall:
        key = (is_open, *self._descriptions(args, is_open), *_modes())
        call = self._calls.pop(key, None)
        if call is None or call.is_stale():
            call = self._import(args, is_open)
            call.compile(self._options)
        self._calls[key] = call
        if len(self._calls) > _MAX_VARIANTS:
            self._calls.popitem(last=False)
        return call

    def _descriptions(self, args: list[Any], is_open: _Openness) -> Iterator[Any]:
        inputs = self._open
        for position, x in enumerate(args):
            if isinstance(x, torch.Tensor):
                is_named = is_open.sizes and position in inputs.shapes
                yield layout_of(x) if is_named else (x.shape, x.stride())
                yield x.dtype, x.device, x.requires_grad
            elif (is_open.sizes and position in inputs.sizes) or (
                is_open.numbers and position in inputs.numbers
            ):
                yield type(x)
            else:
                yield repr(x)  # which tells 1 from 1.0, and 0.0 from -0.0

    def _with_numbers_as_tensors(self, args: list[Any], is_open: _Openness) -> list[Any]:
        tensors = list(args)
        for position in self._open.numbers if is_open.numbers else ():
            dtype = torch.float64 if isinstance(args[position], float) else torch.int64
            tensors[position] = torch.scalar_tensor(args[position], dtype=dtype, device="cpu")
        return tensors

    def _import(self, args: list[Any], is_open: _Openness) -> CompiledCall:
        inputs = self._open
        shapes = {f"arg{i}": shape for i, shape in inputs.shapes.items() if is_open.sizes}
        surroundings = Surroundings(may_get_autocast=False)
        capture = Capture(surroundings, Closure(None), is_under_autograd=True, shapes=shapes)
        recorder = capture.recorder
        interpreter = Interpreter(self._module, recorder)
        grad_modes, has_grad = [], torch.is_grad_enabled()

        def run(traced: dict[str, Any]) -> Any:
            values = list(traced.values())
            for position, size in inputs.sizes.items() if is_open.sizes else ():
                values[position] = recorder.sizes.integer(size)
            for position in inputs.numbers if is_open.numbers else ():
                values[position] = recorder.sizes.number(recorder.value_of(values[position]))
            result = interpreter.run(*values)
            grad_modes.append(torch.is_grad_enabled())
            torch.set_grad_enabled(has_grad)  # A graph may end in the middle of a `no_grad`.
            return result

        tensors = self._with_numbers_as_tensors(args, is_open)
        try:
            with torch.set_grad_enabled(has_grad):
                captured = capture.run(run, {f"arg{i}": x for i, x in enumerate(tensors)})
            return CompiledCall(captured, grad_modes[0])
        except UnsupportedOps as error:
            culprits = {
                site.scope: f"Plait lacks {op}" + (f": {reason}" if reason else "")
                for (op, reason), sites in error.refusals.items()
                for site in sites
            }
            raise Refused(str(error), culprits) from error
        except Exception as error:  # PyTorch refuses a tensor without data with any class.
            reason = str(error).rpartition("from_torch: ")[2].partition("\n")[0]
            reason = reason if isinstance(error, Error) else f"{type(error).__name__}: {reason}"
            raise Refused(reason, {interpreter.running: reason}) from error


def _modes() -> list[Any]:
    halves = [torch.is_autocast_enabled(d) and torch.get_autocast_dtype(d) for d in ("cpu", "cuda")]
    return [torch.is_grad_enabled(), *halves]
