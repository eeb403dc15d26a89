import functools
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from plait import _core
from plait._arrays import TensorType, dtype_name
from plait._communicator import Communicator
from plait._complex import ComplexNames
from plait._drawing import notebook_frame
from plait._error import Error
from plait._nodes import Node, Value
from plait._program import Program, compile_options, parse_device
from plait._trees import Signature, is_within

if TYPE_CHECKING:
    from plait._torch.source import Source

Names = str | Iterable[str]
Axes = Names | Mapping[str, int]
Values = str | Value | Iterable[str | Value]


class PassReport(NamedTuple):
    """`matches` is None for a pass that replaces no nodes or patterns, such as grad."""

    name: str
    matches: int | None
    warnings: tuple[str, ...]


class Rewriter(Protocol):
    """A `plait.Pass`, whose module imports this one."""

    def _bind(self, graph: "Graph") -> _core.Pass: ...


def _value_names(values: Values) -> list[str]:
    several = [values] if isinstance(values, str | Value) else values
    return [f"%{value.index}" if isinstance(value, Value) else value for value in several]


def _names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _axes(axes: Axes, transform: str = "vmap") -> dict[str, int]:
    mapped = dict(axes) if isinstance(axes, Mapping) else dict.fromkeys(_names(axes), 0)
    if not mapped:
        raise Error(f"{transform}: no input is mapped. Give one an axis.")
    return mapped


def _wrt(wrt: Names | None) -> list[str]:
    """As in C++, where no names stand for the first argument."""
    names = [] if wrt is None else _names(wrt)
    if wrt is not None and not names:
        raise Error("wrt names no input to differentiate by.")
    return names


def _types(rows: Iterable[tuple[str, str, Sequence[int]]]) -> dict[str, TensorType]:
    return {name: TensorType(dtype, tuple(shape)) for name, dtype, shape in rows}


class Graph:
    """A captured program with named inputs and outputs. Each method returns a new graph.

    Get one from `from_torch`, `capture` or `load`. Wherever a method takes the name of an input, it
    also takes that of a tree of them: "params" stands for "params.fc.weight" and the others.
    """

    __module__ = "plait"
    pass_reports: tuple[PassReport, ...] = ()  # of the `rewrite` that made it

    def __init__(
        self,
        core: _core.Graph,
        bound: Mapping[str, Any] | None = None,
        source: "Source | None" = None,
        import_under_autocast: "Callable[[str], Graph] | None" = None,
        complex_names: ComplexNames | None = None,
    ) -> None:
        # For a function that autocast makes another one. No transform passes it on.
        self._import_under_autocast = import_under_autocast
        self._core = core
        self._source = source
        self._bound = dict(bound or {})
        self._complex = complex_names or ComplexNames()

    @property
    def inputs(self) -> dict[str, TensorType]:
        return _types(self._core.inputs())

    @property
    def outputs(self) -> dict[str, TensorType]:
        return _types(self._core.outputs())

    @functools.cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Each comes after the producers of its operands. Those of subgraphs are not among them."""
        return tuple(Node(node, Graph) for node in self._view.nodes())

    @property
    def input_values(self) -> dict[str, Value]:
        views = zip(self.inputs, self._view.inputs(), strict=True)
        return {name: Value(view, Graph) for name, view in views}

    @property
    def output_values(self) -> dict[str, Value]:
        views = zip(self.outputs, self._view.outputs(), strict=True)
        return {name: Value(view, Graph) for name, view in views}

    @property
    def roles(self) -> dict[str, str]:
        """What each input is for: "data", "trainable", "frozen" or "key"."""
        return dict(zip(self.inputs, self._core.roles(), strict=True))

    @property
    def sizes(self) -> dict[str, _core.Dim]:
        """The named sizes. Empty for a graph of fixed shapes."""
        return self._core.sizes()

    def specialize(self, /, **sizes: int) -> "Graph":
        """Gives named sizes these values. Any others stay."""
        return self._with(self._core.specialize(sizes))

    def with_roles(self, roles: Mapping[str, str]) -> "Graph":
        """Gives inputs, or trees of them, new roles. The longest name wins."""
        return self._with(self._core.with_roles(dict(roles)))

    def bind(self, /, **arguments: Any) -> "Graph":
        """Remembers arguments, which a call may then leave out. Each call reads them afresh."""
        self._signature().check_keywords(arguments)
        kept = {
            name: value for name, value in self._bound.items() if not is_within(name, arguments)
        }
        again = self._import_under_autocast
        return Graph(self._core, kept | arguments, self._source, again, self._complex)

    def grad(self, wrt: Names | None = None) -> "Graph":
        """Differentiates the first output, a float scalar, by default by the first argument.

        The outputs are "grad.<input>" for each input in `wrt`, and then the other outputs.
        """
        return self._with(self._core.grad(_wrt(wrt), with_value=False))

    def value_and_grad(self, wrt: Names | None = None) -> "Graph":
        """As `grad`, but the outputs are all of this graph's, and then the gradients."""
        return self._with(self._core.grad(_wrt(wrt), with_value=True))

    def vjp(self, wrt: Names | None = None) -> tuple["Graph", "Graph"]:
        """The forward and the backward pass as two graphs.

        The first has the further outputs "residual.<n>". The second goes from those, and from
        "cotangent.<output>" for each float output, to "grad.<input>".
        """
        forward, backward = self._core.vjp(_wrt(wrt))
        return self._with(forward), Graph(backward, complex_names=self._complex)

    def vmap(
        self,
        size: int | _core.Dim,
        axes: Axes | None = None,
        *,
        out_axes: Mapping[str, int | None] | None = None,
        chunk_size: int | None = None,
        share_keys: bool = False,
    ) -> "Graph":
        """Turns a graph of one example into one of `size` examples.

        `axes` says which inputs get the batch axis, and where: names alone mean axis 0. By default,
        all data that is not bound gets it. Outputs have it first unless `out_axes` says otherwise.
        With a `chunk_size`, a loop takes that many examples at a time. One key gives each example
        random numbers of its own, unless `share_keys` is set.
        """
        mapped = _axes(self._free_data() if axes is None else axes)
        self._complex.check_axes("vmap", [*mapped.items(), *(out_axes or {}).items()])
        return self._with(
            self._core.vmap(size, mapped, dict(out_axes or {}), chunk_size, share_keys)
        )

    def clipped_grad(
        self,
        size: int | _core.Dim,
        max_norm: float,
        *,
        wrt: Names | None = None,
        axes: Axes | None = None,
        groups: Mapping[str, float] | None = None,
        weights: str | None = None,
        chunk_size: int | None = None,
        share_keys: bool = False,
    ) -> "Graph":
        """From the loss of one example to the sum of `size` examples' clipped gradients.

        Each example's gradient, over all of `wrt` together, is scaled down to a norm of at most
        `max_norm`. One whose norm is not finite adds nothing. `axes` is as for `vmap`, but by
        default leaves out the arguments that hold `wrt`. The outputs are "grad.<input>" in f32 or
        wider, then this graph's outputs for each example, and then "grad_norm", each example's norm
        before clipping.

        `groups` gives trees within `wrt` bounds of their own. `weights` names a new input, which
        multiplies each example before it is clipped. With a `chunk_size`, a loop takes that many
        examples at a time, and keeps only their sum.
        """
        mapped = {} if axes is None else _axes(axes)
        self._complex.check_axes("clipped_grad", mapped.items())
        clipping = dict(groups or {}), weights or "", chunk_size, share_keys
        return self._with(
            self._core.clipped_grad(size, max_norm, _wrt(wrt), mapped, list(self._bound), *clipping)
        )

    def data_parallel(
        self,
        ranks: int,
        axes: Axes | None = None,
        *,
        out_axes: Mapping[str, int | None] | None = None,
        allow_gather: bool = True,
    ) -> "Graph":
        """Turns a graph of the whole batch into one rank's part, with the sums over the ranks.

        `axes` says which inputs are cut into equal parts, as for `vmap`. Outputs are whole on every
        rank unless `out_axes` says otherwise. Compile it with a `communicator`.
        """
        cut = _axes(self._free_data() if axes is None else axes, "data_parallel")
        self._complex.check_axes("data_parallel", [*cut.items(), *(out_axes or {}).items()])
        return self._with(self._core.data_parallel(ranks, cut, dict(out_axes or {}), allow_gather))

    def autocast(
        self,
        dtype: object = None,
        *,
        policy: Mapping[str, str] | str | os.PathLike[str] | None = None,
    ) -> "Graph":
        """Mixed precision in "bf16" or "f16". PyTorch's and NumPy's types will do too.

        `policy` maps ops to cast classes, as in {"block3:linear": "float32"}. Or it is the path of
        a policy file, which has the type too.
        """
        if isinstance(policy, str | os.PathLike):
            options = _core.load_policy(policy)
            if dtype is not None and dtype_name(dtype) != options.dtype():
                raise Error(
                    f"autocast: {policy} is for {options.dtype()}, not {dtype_name(dtype)}."
                )
        elif dtype is None:
            raise Error('autocast needs a type, "bf16" or "f16", or a policy file.')
        elif self._import_under_autocast and not policy:
            again = self._import_under_autocast(dtype_name(dtype))
            return Graph(
                again._core, again._bound | self._bound, again._source, None, again._complex
            )
        else:
            options = _core.AutocastOptions(dtype_name(dtype), dict(policy or {}))
        return self._with(_core.autocast(self._core, options))

    def rewrite(self, pipeline: str | Rewriter, *passes: Rewriter) -> "Graph":
        """Applies passes such as "autocast(dtype=f16) | grad(wrt=[w]) | simplify".

        The text may name `passes`. Without a text, the passes are applied in order. The result's
        `pass_reports` has the count of each one's matches.
        """
        text, own = (pipeline, passes) if isinstance(pipeline, str) else (None, (pipeline, *passes))
        if strangers := [each for each in own if not hasattr(each, "_bind")]:
            raise Error(f"rewrite: {strangers[0]!r} is no pass. Use plait.node_pass or plait.Pass.")
        core, reports = _core.rewrite(self._core, text, [each._bind(self) for each in own])
        result = self._with(core)
        result.pass_reports = tuple(
            PassReport(name, count, tuple(texts)) for name, count, texts in reports
        )
        for report in result.pass_reports:
            for warning in report.warnings:
                warnings.warn(warning, stacklevel=2)
        return result

    def tap(self, *places: str | Value) -> "Graph":
        """Marks values, or those that leave scopes or source lines, for `expose_taps`.

        Transforms that follow keep the marks, and mark the derivatives too.
        """
        return self._with(_core.tap(self._core, _value_names(places)))

    def expose_taps(self) -> "Graph":
        """Adds the outputs "tap.<name>", "tap.grad.<name>" and "tap.tangent.<name>"."""
        return self.rewrite("expose_taps")

    def extract(self, scope: str = "", *, start: Values = (), end: Values = ()) -> "Graph":
        """The nodes in `scope` that depend on the values `start`, and that the values `end` need.

        What they read of the rest becomes an input, which for %7 is called "v7".
        """
        return self._with(_core.extract(self._core, scope, _value_names(start), _value_names(end)))

    def compile(
        self,
        device: object = None,
        *,
        numerics: Literal["exact", "relaxed"] = "exact",
        allow_tf32: bool = False,
        deterministic: bool | None = None,
        threads: int = 0,
        disable: Names = (),
        defer_errors: bool = False,
        communicator: Communicator | None = None,
        memory_budget: float | None = None,
    ) -> Program:
        """Compiles for "cpu", "cuda", "cuda:1", "reference" or a torch.device.

        The default is where the bound tensors are, or else a GPU if there is one, or else the CPU.
        On CUDA, a program that checks indices waits for each run, to report a bad one. With
        `defer_errors` it does not, and only `Program.synchronize` reports it. By default,
        `deterministic` follows `torch.use_deterministic_algorithms`. A graph from `data_parallel`
        needs the job's `communicator`, and runs on its device.

        `memory_budget` bounds the bytes of a run's inputs, outputs, constants and intermediate
        values together. The planner recomputes values and takes a batch in chunks to meet it, or
        else raises an error that says how many it needs.
        """
        signature = self._signature()
        job = communicator._core if communicator else None
        if communicator and device is None:
            device = communicator.device
        kind, index = parse_device(device, signature.bound_leaves())
        graph, disabled = self._core, _names(disable)

        def compiled(repeats: bool) -> _core.Program:
            options = compile_options(
                (kind, index), numerics, allow_tf32, repeats, threads, disabled, job, memory_budget
            )
            return _core.compile(graph, options)

        name = f"cuda:{index}" if kind == "cuda" else kind
        return Program(
            compiled,
            deterministic,
            name,
            self.inputs,
            self.outputs,
            signature,
            defer_errors,
            self._source,
            self._complex,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the binary form, unless `path` ends in .txt, .json or .pbtxt.

        The values of bound arguments are not part of a graph, and are not saved.
        """
        self._core.save(path)

    def text(self, *, provenance: bool = True) -> str:
        """The text form. With `provenance`, it says where each node came from."""
        return self._core.text(provenance)

    def stablehlo(self, /, **sizes: int) -> str:
        """A StableHLO module in MLIR's text form. Each named size needs a value."""
        return self._core.stablehlo(sizes)

    def html(self) -> str:
        """A page that draws the graph, and needs no other file. A notebook shows it too."""
        return self._core.html()

    def to_torch(self) -> Any:
        """A torch.fx.GraphModule, from all the inputs in order to the output or a tuple of them."""
        from plait._torch.export import module

        if self.sizes:
            raise Error(
                f"to_torch: the graph has the named sizes {list(self.sizes)}. Specialize it first."
            )
        return module.to_torch(self._core)

    def _repr_html_(self) -> str | None:
        return notebook_frame(self.html, self._core.num_nodes())

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"_source": self._source and self._source.portable(), "_complex": self._complex}
        return _from_bytes, (self._core.serialize(), self._bound), state

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        counts = f"{len(self.inputs)} inputs, {self._core.num_nodes()} nodes"
        return f"<plait.Graph with {counts} and {len(self.outputs)} outputs>"

    @functools.cached_property
    def _view(self) -> _core.GraphView:
        return _core.GraphView(self._core)

    def _signature(self) -> Signature:
        return Signature(self.inputs, self._bound)

    def _with(self, core: _core.Graph) -> "Graph":
        return Graph(core, self._bound, self._source, complex_names=self._complex)

    def _free_data(self) -> list[str]:
        roles = self.roles
        return [name for name in self._signature().free_inputs() if roles[name] == "data"]


def _from_bytes(data: bytes, bound: Mapping[str, Any], frozen: Iterable[str] = ()) -> Graph:
    """A pickle of format version 1 has the names of the frozen inputs beside the graph."""
    return Graph(_core.deserialize(data), bound).with_roles(dict.fromkeys(frozen, "frozen"))


def load(path: str | os.PathLike[str]) -> Graph:
    """Reads a graph in any form that `Graph.save` or the `plait` command writes."""
    return Graph(_core.load(path))
