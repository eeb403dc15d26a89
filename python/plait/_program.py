import functools
import numbers
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from plait import _arrays, _core
from plait._arrays import TensorType
from plait._complex import ComplexNames, as_pairs, from_pairs
from plait._error import Error
from plait._tensor_runs import ResultTypes, TensorRuns
from plait._trees import Results, Signature

if TYPE_CHECKING:
    from plait._torch.source import Source

_MAX_REMEMBERED_SHAPES = 256


def parse_device(device: object, bound_leaves: Iterable[Any]) -> tuple[str, int]:
    if device is None:
        tensors = (leaf for leaf in bound_leaves if isinstance(leaf, _arrays.torch_tensor_class()))
        device = next((tensor.device for tensor in tensors), None)
        device = device or _core.default_device().partition(":")[0]
    match = re.fullmatch(r"(cpu|reference|cuda)(?::([0-9]{1,4}))?", str(device))
    if not match:
        raise Error(f"compile: the device must be cpu, cuda, cuda:N or reference, but is {device}.")
    kind, index = match.groups()
    torch = sys.modules.get("torch")
    if index is None and kind == "cuda" and torch and torch.cuda.is_initialized():
        index = torch.cuda.current_device()  # What "cuda" means to PyTorch.
    return kind, int(index or 0)


def compile_options(
    device: tuple[str, int],
    numerics: str = "exact",
    allow_tf32: bool = False,
    deterministic: bool = False,
    threads: int = 0,
    disable: Sequence[str] = (),
    communicator: _core.Communicator | None = None,
    memory_budget: float | None = None,
) -> _core.CompileOptions:
    if numerics not in ("exact", "relaxed"):
        raise Error(f"compile: numerics must be 'exact' or 'relaxed', but is {numerics!r}.")
    relaxed = numerics == "relaxed"
    job = communicator or _core.Communicator()
    budget = 0 if memory_budget is None else _byte_count(memory_budget)
    return _core.compile_options(
        *device, relaxed, allow_tf32, deterministic, threads, disable, job, budget
    )


def _byte_count(budget: object) -> int:
    if isinstance(budget, bool) or not isinstance(budget, numbers.Real) or not float(budget) >= 1:
        raise Error(f"compile: memory_budget is {budget!r}. Give bytes, or None for no limit.")
    return int(min(float(budget), 2**62))


def input_array(
    name: str, type_: TensorType, value: Any, to_array: Callable[[Any], _core.Array]
) -> _core.Array:
    try:
        if type(value) in (bool, int, float):
            value = _arrays.number_as_ndarray(value, type_.dtype)
        return to_array(value)
    except Error as error:
        raise Error(f"the input '{name}': {error}") from None


def _pytorch_is_deterministic() -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and torch.are_deterministic_algorithms_enabled())


class Program:
    """A graph compiled for a device, from `Graph.compile`. Threads may call it, and take turns."""

    __module__ = "plait"

    def __init__(
        self,
        compiled: Callable[[bool], _core.Program],
        deterministic: bool | None,
        device: str,
        inputs: dict[str, TensorType],
        outputs: dict[str, TensorType],
        signature: Signature,
        defer_errors: bool,
        source: "Source | None",
        complex_names: ComplexNames,
    ) -> None:
        repeats = _pytorch_is_deterministic() if deterministic is None else deterministic
        self._core = compiled(repeats)
        may_change = deterministic is None and not repeats and device.startswith("cuda")
        self._compile_again = compiled if may_change else None
        self._updated = {n: outputs[f"updated.{n}"] for n in inputs if f"updated.{n}" in outputs}
        for name, (dtype, shape) in self._updated.items():
            if complex_names.has_input(name):
                self._updated[name] = TensorType(dtype, shape[:-1])
        self._complex_inputs, self._complex_outputs = complex_names.positions(inputs, outputs)
        has_residuals = "residual.0" in outputs
        self._differentiated = [n for n in inputs if has_residuals or f"grad.{n}" in outputs]
        has_checks = source and (self._differentiated or not source.is_empty())
        self._source = source if has_checks else None
        self._device = device
        self._inputs = inputs
        self._outputs = outputs
        self._signature = signature
        self._results = Results(inputs, outputs)
        self._defer_errors = defer_errors
        self._gpu = int(device.removeprefix("cuda:")) if device.startswith("cuda") else None
        self._host_borrower = _core.Borrower()
        self._named_inputs = [
            position
            for position, (_, shape) in enumerate(inputs.values())
            if _core.Dim in map(type, shape)
        ]
        self._results_by_shapes: dict[tuple[Any, ...], ResultTypes] = {}

    @property
    def device(self) -> str:
        """One of "cpu", "cuda:N" and "reference"."""
        return self._device

    @property
    def inputs(self) -> dict[str, TensorType]:
        return dict(self._inputs)

    @property
    def outputs(self) -> dict[str, TensorType]:
        return dict(self._outputs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs on PyTorch tensors or NumPy arrays, and returns new ones of the same kind.

        An argument is one of those, a number, or a tree of them: a dict, list, tuple or module. A
        sole output comes back as it is, and several as `Outputs`. Tensors stay on the program's GPU
        if any input is on a GPU. Autograd does not see the call. A module's buffers are updated as
        in PyTorch, and no other argument is written.
        """
        leaves = self._signature.leaves(args, kwargs)
        as_tensors = self._wants_tensors(leaves, args, kwargs)
        if not (self._source or self._updated):
            return self._results.of(self._run(leaves, as_tensors))
        modules = self._signature.modules(args, kwargs)
        return self._results.of(self._run_imported(leaves, modules, as_tensors))

    def synchronize(self) -> None:
        """Waits for Plait's work on the device, and raises what `defer_errors` held back."""
        self._core.synchronize()

    def __repr__(self) -> str:
        counts = f"{len(self._inputs)} inputs and {len(self._outputs)} outputs"
        return f"<plait.Program on {self._device} with {counts}>"

    def _wants_tensors(self, leaves: list[Any], args: Any, kwargs: Any) -> bool:
        """The call's own arguments decide. If they are only numbers, the bound ones do."""
        tensor_class = _arrays.torch_tensor_class()
        classes = set(map(type, leaves))
        if not any(issubclass(each, tensor_class) for each in classes):
            return False
        if not any(issubclass(each, np.ndarray) for each in classes):
            return True
        given = self._signature.given_leaves(args, kwargs)
        return any(isinstance(leaf, tensor_class) for leaf in given) or not any(
            isinstance(leaf, np.ndarray) for leaf in given
        )

    def _run_imported(self, leaves: list[Any], modules: Any, as_tensors: bool) -> list[Any]:
        """Does to `modules` what the PyTorch function would, unless it has become another."""
        inputs, source = dict(zip(self._inputs, leaves, strict=True)), self._source
        if source:
            source.check(inputs, modules, self._differentiated)
        if modules and self._updated:
            from plait._torch.updates import Updates

            of_modules = dict(zip(self._inputs, self._signature.leaves_of(modules), strict=True))
            updates = Updates(self._updated, inputs, of_modules)
            results = self._run(leaves)
            outputs = dict(zip(self._outputs, results, strict=True))
            updates.apply(outputs, modules, source.assigned if source else ())
            results = results if as_tensors else list(map(_arrays.tensor_as_ndarray, results))
        else:
            results = self._run(leaves, as_tensors)
        if source:
            source.leave_flags(inputs)
        return results

    def _run(self, leaves: Sequence[Any], as_tensors: bool = True) -> list[Any]:
        """From a value for each input to the outputs."""
        if self._complex_inputs:
            leaves = list(leaves)
            for position in self._complex_inputs:
                leaves[position] = as_pairs(leaves[position])
        results = self._run_on_reals(leaves, as_tensors)
        for position in self._complex_outputs:
            results[position] = from_pairs(results[position])
        return results

    def _run_on_reals(self, leaves: Sequence[Any], as_tensors: bool) -> list[Any]:
        if (compile_again := self._compile_again) and _pytorch_is_deterministic():
            self.synchronize()  # An error that it holds back would go with the old program.
            self._core, self._compile_again = compile_again(True), None
        types = self._result_types(leaves)
        tensor_class = _arrays.torch_tensor_class()
        if self._gpu is not None and any(
            isinstance(leaf, tensor_class) and leaf.is_cuda for leaf in leaves
        ):
            # The run is one more piece of work on PyTorch's stream, in memory from its allocator.
            runs = self._tensor_runs
            tensors = runs.results_on_gpu(types)
            self._run_into(leaves, tensors, runs.current_borrower(), runs.to_array)
            return tensors if as_tensors else [_arrays.tensor_as_ndarray(t) for t in tensors]
        if as_tensors:
            results = self._tensor_runs.results_on_host(types)
        else:
            results = [np.empty(s, _arrays.numpy_dtype(d)) for d, s in types.types]
        self._run_into(leaves, results, self._host_borrower, _arrays.to_array)
        return results

    def _result_types(self, leaves: Sequence[Any]) -> ResultTypes:
        named = tuple([getattr(leaves[position], "shape", ()) for position in self._named_inputs])
        if types := self._results_by_shapes.get(named):
            return types
        shapes = [shape for _, shape in self._inputs.values()]
        for position, shape in zip(self._named_inputs, named, strict=True):
            shapes[position] = shape
        outputs = zip(self._outputs.values(), self._core.output_shapes(shapes), strict=True)
        types = ResultTypes([TensorType(dtype, shape) for (dtype, _), shape in outputs])
        if len(self._results_by_shapes) >= _MAX_REMEMBERED_SHAPES:
            self._results_by_shapes.clear()
        self._results_by_shapes[named] = types
        return types

    def _run_into(
        self,
        leaves: Sequence[Any],
        results: list[Any],
        borrower: _core.Borrower,
        to_array: Callable[[Any], _core.Array],
    ) -> None:
        def convert(position: int, value: Any) -> _core.Array:
            if position >= len(leaves):
                return to_array(value)
            name = self._signature.names[position]
            return input_array(name, self._inputs[name], value, to_array)

        plain = _arrays.plain_tensor_classes()
        self._core.run(tuple(leaves), tuple(results), borrower, plain, convert, self._defer_errors)

    @functools.cached_property
    def _tensor_runs(self) -> TensorRuns:
        return TensorRuns(self._gpu)
