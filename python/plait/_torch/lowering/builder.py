"""Records Nodes as Plait's ops."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from plait import _core
from plait._arrays import dtype_name
from plait._core import Tensor, ops, same_shape
from plait._error import Error
from plait._torch.capture.call import Captured
from plait._torch.capture.functions import CustomFunction, choose_cotangents
from plait._torch.converters import CONVERTERS
from plait._torch.converters.pieces import Pieces
from plait._torch.converters.registry import HALF_TYPES, Call, Unsupported, as_type, is_float
from plait._torch.decompositions import is_one_kernel
from plait._torch.ir.constants import Constants, as_constant
from plait._torch.ir.nodes import (
    Node,
    Region,
    Site,
    Special,
    Type,
    aten,
    in_order,
    map_leaves,
    nodes_in,
)
from plait._torch.ir.pairs import meets_complex, stored_type
from plait._torch.ir.patterns import fuse_patterns
from plait._torch.ir.sizes import is_named
from plait._torch.ir.slices import Derivative
from plait._torch.lowering.complex_calls import ComplexCalls
from plait._torch.lowering.custom_gradients import without_derivative
from plait._torch.lowering.expansion import Expansions
from plait._torch.lowering.regions import RegionCall
from plait._torch.lowering.specials import SPECIALS, name_of
from plait._torch.lowering.write_back import write_back
from plait._torch.tracing.recorder import Check, checked

KEY_NAME = "random_key"
_KEYS_PER_SPLIT = 64


class UnsupportedOps(Error):
    def __init__(self, refusals: dict[tuple[str, str], list[Site]]) -> None:
        super().__init__(_report(refusals))
        self.refusals = refusals  # by op and reason

    def __reduce__(self) -> Any:
        return Error, self.args


class _NeedsKey(Exception):
    """The graph draws random numbers, and must be recorded again with one more input."""


@dataclass
class _Shared:
    """What holds for one graph and all graphs inside it."""

    constants: Constants = field(default_factory=Constants)
    expansions: Expansions = field(default_factory=Expansions)
    refusals: dict[tuple[str, str], list[Site]] = field(default_factory=dict)  # by op and reason
    blamed: list[Node] = field(default_factory=list)  # which would serve if they were constants

    def refuse(self, op: str, reason: str, site: Site) -> None:
        sites = self.refusals.setdefault((op, reason), [])
        if not any(site is other for other in sites):  # a graph may be recorded twice
            sites.append(site)


def build_graph(
    captured: Captured, outputs: Mapping[str, Node], checks_all: bool = True
) -> tuple[_core.Graph, dict[str, Node]]:
    """Also gives those of the captured inputs that the graph has.

    With `checks_all`, each output depends on the function's assertions, so that no transform drops
    them. Otherwise the first does.
    """
    with _in_plain_modes():
        constants = Constants()
        checks = [check for check in captured.checks if not _always_holds(check, constants)]
        guarded = list(outputs)[: None if checks_all else 1]
        outputs = {**outputs, **{name: checked(outputs[name], checks) for name in guarded}}
        roots = list(outputs.values())
        fuse_patterns(roots)
        choose_cotangents(roots)
        written = {captured.inputs[name] for name in captured.updates}
        while True:
            used = {*in_order(roots), *written}
            inputs = {
                name: node
                for name, node in captured.inputs.items()
                if name not in captured.optional or (node in used and node.op is Special.INPUT)
            }
            shared = _Shared(constants)
            graph = Builder(shared).graph_of(inputs, outputs)
            # An op that Plait lacks may need only tensors from outside, and PyTorch has those.
            if not captured.outside.fold(shared.blamed, roots, written):
                break
    for op, reason, site in captured.refusals:
        shared.refuse(str(op), reason, site)
    if shared.refusals:
        raise UnsupportedOps(shared.refusals)
    return graph, inputs


def _always_holds(check: Check, constants: Constants) -> bool:
    return check.condition.is_constant and bool(constants.value(check.condition))


@contextlib.contextmanager
def _in_plain_modes() -> Iterator[None]:
    with (
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False) if torch.cuda.is_initialized() else _NO_SCOPE,
        torch.device("cpu"),
    ):
        yield


_NO_SCOPE = contextlib.nullcontext()


def _report(refusals: dict[tuple[str, str], list[Site]]) -> str:
    lines = [f"from_torch: the program uses {len(refusals)} op(s) that Plait cannot import:"]
    for (op, reason), sites in refusals.items():
        more = f" and {len(sites) - 1} more call(s)" if len(sites) > 1 else ""
        lines.append(f"  {op} at {sites[0]}{more}" + (f": {reason}" if reason else ""))
    return "\n".join(lines)


def _check_type(type: Type | list[Type]) -> str:
    if isinstance(type, list):
        raise Unsupported
    if type.problem:
        raise Unsupported(type.problem)
    return dtype_name(stored_type(type).dtype)


def _placeholder(type: Any) -> Any:
    """Stands for a refused op's result, so that the ops after it are checked too."""
    if isinstance(type, list):
        return [_placeholder(item) for item in type]
    try:
        return ops.zeros(stored_type(type).shape, _check_type(type))
    except (Unsupported, Error):
        return None


def _as_traced(value: Any, type: Any) -> Any:
    if isinstance(type, list):
        return [_as_traced(item, part) for item, part in zip(value, type, strict=True)]
    if isinstance(value, Unsupported):  # one of several results, which may well go unread
        return value
    type = stored_type(type)
    if not type.shape and same_shape(value.shape, [1]):
        value = ops.reshape(value, [])
    if not same_shape(value.shape, type.shape):
        raise Unsupported(f"Plait's result would be {value}, not of shape {list(type.shape)}")
    return as_type(value, dtype_name(type.dtype))


class Builder:
    """Works inside one trace."""

    def __init__(self, shared: _Shared, draw: Callable[[], Tensor] | None = None) -> None:
        self._shared = shared
        self._values: dict[Node, Any] = {}
        self._given: dict[Node, Any] = {}
        self._offsets: dict[Node, Tensor] = {}  # whose gradients are those of their nodes
        self._constant_nodes: dict[int, Node] = {}  # by the id of a value
        self._pieces = Pieces()
        self._complex_calls = ComplexCalls()
        self._draw = draw
        self._caller: Node | None = None  # whose decomposition this records

    def graph_of(
        self, inputs: Mapping[str, Node], outputs: Mapping[str, Node], by: Derivative | None = None
    ) -> _core.Graph:
        """A graph of its own, which has KEY_NAME as its last input if it needs that.

        `by` is the derivative whose body it is.
        """
        types = []
        for name, node in inputs.items():
            try:
                types.append((name, _check_type(node.type), list(stored_type(node.type).shape)))
            except (Unsupported, Error) as error:
                raise Error(f"from_torch: the input '{name}': {error}") from None

        def body(tensors: Sequence[Tensor]) -> list[tuple[str, Tensor]]:
            builder = Builder(self._shared, _keys_from(tensors[len(inputs) :]))
            given = dict(zip(inputs.values(), tensors, strict=False))
            for node in by.inputs if by else ():  # These pass a gradient, even if frozen later.
                is_computed = by is not None and node in by.interior
                (builder._offsets if is_computed else builder._values)[node] = given.pop(node)
            results = builder.record(given, list(outputs.values()))
            return list(zip(outputs, results, strict=True))

        try:
            return _core.capture(body, types)
        except _NeedsKey:
            if KEY_NAME in inputs:
                raise Error(f"from_torch: the name '{KEY_NAME}' is taken by an argument.") from None
            return _core.capture(body, [*types, (KEY_NAME, "u32", [2])])

    def _nested(self, draw: Callable[[], Tensor] | None = None) -> "Builder":
        return Builder(self._shared, draw or self._draw)

    def new_key(self) -> Tensor:
        assert self._draw is not None
        return self._draw()

    def record(self, given: Mapping[Node, Tensor], results: list[Node]) -> list[Tensor]:
        self._given.update(given)
        self._values.update({node: _as_read(node, value) for node, value in given.items()})
        for node in in_order(results, self._values, _computed_operands):
            with self._drawing_for(node):
                value = self._value_or_placeholder(node)
            has_offset = node in self._offsets and value is not None
            self._values[node] = ops.add(value, self._offsets[node]) if has_offset else value
        return [ops.zeros([]) if self._values[x] is None else self._values[x] for x in results]

    @contextlib.contextmanager
    def _drawing_for(self, node: Node) -> Iterator[None]:
        """A node with a key of its own draws the same numbers each time that it is recorded."""
        draw = self._draw
        if node.key:
            self._draw = _keys_from([ops.reuse_key(self._values[node.key])])
        try:
            yield
        finally:
            self._draw = draw

    def _value_or_placeholder(self, node: Node) -> Any:
        site = (self._caller or node).site
        _core.set_origin(site.file, site.line, site.scope)
        try:
            if node.is_constant:
                return self._constant(node)
            is_convertible = node.op in CONVERTERS or isinstance(node.op, Special | Region)
            if any(self._values[x] is None for x in node.operands()):
                if is_convertible or meets_complex(node) or self._shared.expansions.has(node.op):
                    return _placeholder(node.type)
                raise Unsupported
            value = self._compute_unless_open(node)
        except (Unsupported, Error) as error:
            self._refuse(node, error)
            return _placeholder(node.type)
        if node.reads_gradient and not node.has_gradient:
            return map_leaves(value, Tensor, lambda x: ops.stop_gradient(x) if is_float(x) else x)
        return value

    def _compute_unless_open(self, node: Node) -> Any:
        """A Dim is no Python number, so a converter that needs one fails on it."""
        try:
            return self._compute(node)
        except TypeError as error:
            operands = node.operands()
            if any(x.op is Special.NUMBER for x in operands):
                raise Unsupported("it needs the value of a number that only a run knows") from error
            shapes = (x.type.shape for x in operands if isinstance(x.type, Type))
            if node.takes_a_name or any(map(is_named, shapes)):
                raise Unsupported("it needs a fixed size where this has a named one") from error
            raise

    def _refuse(self, node: Node, error: Exception) -> None:
        call = node.args[0] if node.op is Special.ITEM else node
        reason = str(error).removeprefix(f"{node.site}: ").partition("\n")[0]
        if self._caller is not None:
            reason = f"it needs {name_of(call)}" + (f" ({reason})" if reason else "")
            call = self._caller
        self._shared.refuse(name_of(call), reason, call.site)
        self._shared.blamed += [call] if call.is_known else call.operands()

    def _constant(self, node: Node) -> Tensor:
        _check_type(node.type)
        value = as_constant(self._shared.constants.value(node))
        self._constant_nodes[id(value)] = node
        return value

    def _known(self, value: Any) -> Any:
        node = self._constant_nodes.get(id(value))
        return None if node is None else self._shared.constants.value(node)

    def _operand(self, operand: Node, reader: Node) -> Any:
        """PyTorch computes with a Python number in f32, unless a tensor is wider."""
        value = self._values[operand]
        if operand.op is not Special.NUMBER or isinstance(reader.type, list):
            return value
        others = [x for x in reader.operands() if x.op is not Special.NUMBER]
        dtypes = {stored_type(x.type).dtype for x in (reader, *others)}
        if reader.op == aten.arange.start_step or torch.float64 in dtypes:
            return value
        is_float_op = is_float(value) or any(dtype.is_floating_point for dtype in dtypes)
        return as_type(value, "f32") if is_float_op else value

    def _compute(self, node: Node) -> Any:
        args, kwargs = map_leaves((node.args, node.kwargs), Node, lambda x: self._operand(x, node))
        if node.op is Special.ITEM:
            if isinstance(item := args[0][args[1]], Unsupported):
                raise item
            return item
        if node.op is Special.THAWED:
            return self._given[node.args[0]]
        if node.op is Special.KEY:
            return self.new_key()
        if node.op is Special.NUMBER:
            from plait._torch.lowering.numbers import computed_number

            return computed_number(*args)
        if node.op in SPECIALS:
            return SPECIALS[node.op](*args)
        if isinstance(node.op, Region):
            return self._call(node.op, args)
        types = node.type if isinstance(node.type, list) else [node.type]
        for type in types:
            _check_type(type)
        if not types:
            return []
        call = Call(node.op, node.args, types, self._known, self.new_key, self._pieces)
        if meets_complex(node):
            with_parts = self._complex_calls.record(node, call, lambda x: self._operand(x, node))
            is_done = with_parts is not NotImplemented
            return _as_traced(with_parts if is_done else self._expand(node, False), node.type)
        converter = write_back if node.op is Special.WRITE_BACK else CONVERTERS.get(node.op)
        # What PyTorch's autocast computes in f32 gets its operands in f32.
        widens = bool(node.site.autocast) and call.dtype == "f32"
        if widens:
            args = map_leaves(args, Tensor, _widened)
        with _autocast_as_traced(node, call.dtype):
            value: Any = converter(call, *args, **kwargs) if converter else NotImplemented
            if value is NotImplemented:
                is_lowered = bool(node.site.autocast) and call.type.dtype == node.site.autocast
                value = self._expand(node, widens or (is_one_kernel(node.op) and not is_lowered))
            if node.op is aten.lstm.input:  # It may be traced with an axis that is dropped later.
                value = [ops.reshape(x, type.shape) for x, type in zip(value, types, strict=True)]
            return _as_traced(value, node.type)

    def _expand(self, node: Node, widens: bool) -> Any:
        expansion = self._shared.expansions.of(node, widens)
        operands = nodes_in((node.args, node.kwargs))
        values = [_widened(self._values[x]) if widens else self._values[x] for x in operands]
        builder = self._nested()
        builder._caller = self._caller or node
        builder._constant_nodes = dict(self._constant_nodes)
        builder._complex_calls = self._complex_calls
        given = dict(zip(expansion.inputs, values, strict=True))
        builder.record(given, expansion.results)
        results = [builder._values[x] for x in expansion.results]
        if any(result is None for result in results):
            return _placeholder(node.type)
        return results if isinstance(node.type, list) else results[0]

    def _call(self, region: Region, operands: list[Tensor]) -> list[Tensor]:
        outer = {node: self._values[node] for node in region.captured()}
        if isinstance(region, CustomFunction):
            return self._custom_function(region, operands, outer)
        return RegionCall(self, region, outer).record(operands)

    def _custom_function(
        self, region: CustomFunction, operands: list[Tensor], outer: dict[Node, Tensor]
    ) -> list[Tensor]:
        # PyTorch gives no gradient to what the function reads beside its arguments.
        outer = {
            node: ops.stop_gradient(x) if node.has_gradient else x for node, x in outer.items()
        }

        def forward(arguments: Sequence[Tensor]) -> list[Tensor]:
            given = outer | dict(zip(region.inputs, arguments, strict=True))
            return self._nested(refuse_to_draw).record(given, region.results)

        def backward(tensors: Sequence[Tensor]) -> list[Tensor | None]:
            nodes = [*region.inputs, *region.saved_results, *region.cotangents]
            given = outer | dict(zip(nodes, tensors, strict=True))
            chosen = region.gradients[region.present]
            wanted = [node for node in chosen if node is not None]
            gradients = iter(self._nested(refuse_to_draw).record(given, wanted))
            return [None if node is None else next(gradients) for node in chosen]

        def refuse_to_draw() -> Tensor:
            raise Unsupported("it draws random numbers inside an autograd.Function")

        return _core.custom_vjp(forward, backward, operands)


def _as_read(node: Node, value: Any) -> Any:
    """For an input whose `requires_grad` the function has read or set."""
    if node.is_frozen and is_float(value):
        return ops.stop_gradient(value)
    if site := node.assumed_constant_at:
        _core.set_origin(site.file, site.line, site.scope)
        return without_derivative(
            value,
            "the function was told here that a tensor does not require grad, and now it is "
            "differentiated. Import it with examples that require grad",
        )
    return value


def _computed_operands(node: Node) -> list[Node]:
    return [] if node.is_constant else node.operands()


def _widened(x: Tensor) -> Tensor:
    return ops.cast(x, "f32") if x.dtype in HALF_TYPES else x


def _autocast_as_traced(node: Node, dtype: str) -> Any:
    """Under torch.autocast, an op is lowered just if PyTorch's policy lowered it."""
    if node.site.autocast is None:
        return _NO_SCOPE
    is_lowered = bool(node.site.autocast) and dtype == dtype_name(node.site.autocast)
    return _core.autocast_scope(dtype if is_lowered else "bf16", is_lowered)


def _keys_from(key: Sequence[Tensor]) -> Callable[[], Tensor]:
    def keys() -> Iterator[Tensor]:
        rest = key[0]
        while True:
            batch = ops.random_split(rest, _KEYS_PER_SPLIT)
            yield from (ops.select(batch, 0, row) for row in range(1, _KEYS_PER_SPLIT))
            rest = ops.select(batch, 0, 0)

    def missing() -> Tensor:
        raise _NeedsKey

    return keys().__next__ if key else missing
