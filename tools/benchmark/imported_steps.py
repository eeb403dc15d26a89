"""One step of an imported workload, in Plait and in PyTorch."""

import functools
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import inputs
import torch
from frameworks import COMPILE_MODES, Tensor, Torch
from imported_workloads import Call

if TYPE_CHECKING:
    import plait

Step = Callable[[], Any]  # gives a tensor, or gradients by name


def model_of(call: Call) -> Any:
    """None unless the call is a loss."""
    first = call[1][0]
    return first if isinstance(first, torch.nn.Module) else None


def data_of(call: Call) -> list[Tensor]:
    return [x for x in inputs.flatten(call[1], "").values() if isinstance(x, torch.Tensor)]


def pytorch_step(call: Call, ops: Torch, peer: str) -> Step:
    (function, args), model = call, model_of(call)
    if model is not None:
        function = ops.autocast(function, "bfloat16")
        if any(x.ndim == 4 for x in model.parameters()):  # cuDNN is faster so.
            last = {"memory_format": torch.channels_last}
            args = [model.to(**last), *(x.to(**last) if x.ndim == 4 else x for x in args[1:])]
    if peer != "eager":
        for x in data_of((function, args)):
            torch._dynamo.mark_static_address(x)  # or each replay would copy it
        function = torch.compile(function, mode=COMPILE_MODES[peer], dynamic=False)

    def step() -> Any:
        if peer != "eager":
            torch.compiler.cudagraph_mark_step_begin()
        if model is None:
            return function(*args)
        model.zero_grad()
        function(*args).backward()
        return {name: x.grad for name, x in model.named_parameters()}

    return step


def plait_graph(call: Call, autocast: bool) -> "plait.Graph":
    import plait  # which the peers do without

    graph = plait.from_torch(call[0], *call[1])
    if model_of(call) is None:
        return graph
    return (graph.autocast("bf16") if autocast else graph).grad()


class PlaitStep:
    """It imports and compiles at its first call, as `torch.compile` does."""

    def __init__(self, call: Call, ops: Torch, numerics: Any) -> None:
        import plait

        self._call, self._ops, self._numerics = call, ops, numerics
        self._keys = map(plait.make_key, itertools.count())

    @functools.cached_property
    def graph(self) -> "plait.Graph":
        return plait_graph(self._call, self._ops.lowers)

    @functools.cached_property
    def program(self) -> "plait.Program":
        return self.graph.compile(self._ops.device, numerics=self._numerics, defer_errors=True)

    @functools.cached_property
    def _draws(self) -> bool:
        return "random_key" in self.graph.inputs

    def __call__(self) -> Any:
        key = {"random_key": next(self._keys)} if self._draws else {}
        results = self.program(*self._call[1], **key)
        return results if model_of(self._call) is None else results["grad.model"]

    def inputs_by_name(self) -> dict[str, Tensor]:
        model, names = model_of(self._call), self.graph.inputs
        state = [] if model is None else [*model.named_parameters(), *model.named_buffers()]
        named = {f"model.{name}": x for name, x in state if f"model.{name}" in names}
        rest = [*data_of(self._call), torch.from_numpy(next(self._keys))]
        return named | dict(zip([name for name in names if name not in named], rest, strict=False))
