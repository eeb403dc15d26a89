import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from plait import _core
from plait._arrays import TensorType, dtype_name
from plait._error import Error
from plait._program import Program, parse_device
from plait._trees import Signature

Names = str | Iterable[str]


def _names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _types(rows: Iterable[tuple[str, str, Sequence[int]]]) -> dict[str, TensorType]:
    return {name: TensorType(dtype, tuple(shape)) for name, dtype, shape in rows}


class Graph:
    """A captured program with named inputs and outputs. Each method returns a new graph.

    Get one from `from_torch` or `load`. Wherever a method takes the name of an input, it also takes
    that of a tree of them: "params" stands for "params.fc.weight" and the others.
    """

    __module__ = "plait"

    def __init__(self, core: _core.Graph, bound: Mapping[str, Any] | None = None) -> None:
        self._core = core
        self._bound = dict(bound or {})

    @property
    def inputs(self) -> dict[str, TensorType]:
        return _types(self._core.inputs())

    @property
    def outputs(self) -> dict[str, TensorType]:
        return _types(self._core.outputs())

    def bind(self, /, **arguments: Any) -> "Graph":
        """Remembers arguments, which a call may then leave out. Each call reads them afresh."""
        self._signature().check_keywords(arguments)
        kept = {
            name: value
            for name, value in self._bound.items()
            if not any(name.startswith(f"{tree}.") for tree in arguments)
        }
        return Graph(self._core, kept | arguments)

    def grad(self, wrt: Names | None = None) -> "Graph":
        """Differentiates the first output, a float scalar, by default by the first argument.

        The outputs are "grad.<input>" for each input in `wrt`, and then the other outputs.
        """
        return Graph(self._core.grad(self._wrt(wrt), with_value=False), self._bound)

    def value_and_grad(self, wrt: Names | None = None) -> "Graph":
        """As `grad`, but the outputs are all of this graph's, and then the gradients."""
        return Graph(self._core.grad(self._wrt(wrt), with_value=True), self._bound)

    def vjp(self, wrt: Names | None = None) -> tuple["Graph", "Graph"]:
        """The forward and the backward pass as two graphs.

        The first has the further outputs "residual.<n>". The second goes from those, and from
        "cotangent.<output>" for each float output, to "grad.<input>".
        """
        forward, backward = self._core.vjp(self._wrt(wrt))
        return Graph(forward, self._bound), Graph(backward)

    def vmap(
        self,
        size: int,
        axes: Names | Mapping[str, int] | None = None,
        *,
        out_axes: Mapping[str, int | None] | None = None,
        chunk_size: int | None = None,
    ) -> "Graph":
        """Turns a graph of one example into one of `size` examples.

        `axes` says which inputs get the batch axis, and where: names alone mean axis 0. By default,
        every argument that is not bound gets it. Outputs have it first unless `out_axes` says
        otherwise. With a `chunk_size`, a loop takes that many examples at a time.
        """
        if axes is None:
            axes = self._signature().free_inputs()
        if not isinstance(axes, Mapping):
            axes = dict.fromkeys(_names(axes), 0)
        mapped = self._core.vmap(size, dict(axes), dict(out_axes or {}), chunk_size)
        return Graph(mapped, self._bound)

    def autocast(self, dtype: object) -> "Graph":
        """Mixed precision in "bf16" or "f16". PyTorch's and NumPy's types will do too."""
        return Graph(self._core.autocast(dtype_name(dtype)), self._bound)

    def rewrite(self, pipeline: str) -> "Graph":
        """Applies passes such as "autocast(dtype=f16) | grad(wrt=[w]) | simplify"."""
        return Graph(self._core.rewrite(pipeline), self._bound)

    def compile(
        self,
        device: object = None,
        *,
        numerics: Literal["exact", "relaxed"] = "exact",
        allow_tf32: bool = False,
        deterministic: bool = False,
        threads: int = 0,
        defer_errors: bool = False,
    ) -> Program:
        """Compiles for "cpu", "cuda", "cuda:1", "reference" or a torch.device.

        The default is where the bound tensors are, or else a GPU if there is one, or else the CPU.
        On CUDA, a program that checks indices waits for each run, to report a bad one. With
        `defer_errors` it does not, and only `Program.synchronize` reports it.
        """
        if numerics not in ("exact", "relaxed"):
            raise Error(f"compile: numerics must be 'exact' or 'relaxed', but is {numerics!r}.")
        signature = self._signature()
        kind, index = parse_device(device, signature.bound_leaves())
        core = _core.compile(
            self._core, kind, index, numerics == "relaxed", allow_tf32, deterministic, threads
        )
        name = f"cuda:{index}" if kind == "cuda" else kind
        return Program(core, name, self.inputs, self.outputs, signature, defer_errors)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the binary form, unless `path` ends in .txt, .json or .pbtxt.

        The values of bound arguments are not part of a graph, and are not saved.
        """
        self._core.save(path)

    def text(self, *, provenance: bool = True) -> str:
        """The text form. With `provenance`, it says where each node came from."""
        return self._core.text(provenance)

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        counts = f"{len(self.inputs)} inputs, {self._core.num_nodes()} nodes"
        return f"<plait.Graph with {counts} and {len(self.outputs)} outputs>"

    def _signature(self) -> Signature:
        return Signature(self.inputs, self._bound)

    @staticmethod
    def _wrt(wrt: Names | None) -> list[str]:
        names = [] if wrt is None else _names(wrt)
        if wrt is not None and not names:
            raise Error("wrt names no input to differentiate by.")
        return names


def load(path: str | os.PathLike[str]) -> Graph:
    """Reads a graph in any form that `Graph.save` or the `plait` command writes."""
    return Graph(_core.load(path))
