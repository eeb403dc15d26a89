"""A captured PyTorch program: a graph of ATen ops in which nothing is mutated."""

import enum
import functools
import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from plait._core import Dim, same_shape
from plait._torch.internals import environment_of, is_op, symbolic_integer
from plait._torch.ir.sizes import Size, is_named, value_of
from plait._torch.known import is_pytorchs

aten = torch.ops.aten


class Special(enum.Enum):
    """The ops that ATen lacks, with their arguments."""

    INPUT = enum.auto()  # of the graph or of a region
    CONSTANT = enum.auto()  # tensor
    ITEM = enum.auto()  # a node with several results, position
    WRITE_BACK = enum.auto()  # base, a View, the view's new value
    KEEP_GRADIENT = enum.auto()  # the node that gets the gradient, the node that gives the value
    TRACKED_NORM = enum.auto()  # a norm's op and arguments; it gives the new statistics too
    THAWED = enum.auto()  # an input, which gets this one's gradient even if it `is_frozen`
    CHECK = enum.auto()  # the value, a condition without which the run fails, the message
    NO_GRADIENT = enum.auto()  # the value, the message with which its derivative fails
    IS_NOT_AUTOCAST = enum.auto()  # a bool, which a later autocast makes false
    GATE = enum.auto()  # the value; see gates.py
    NUMBER = enum.auto()  # SymPy's expression, and for each symbol a Dim or an input
    WATCHED = enum.auto()  # the value, which may be differentiated by even if it is a constant
    KEY = enum.auto()  # of a random node that is lowered more than once
    EARLIER_GRAD = enum.auto()  # an input, whose `.grad` from before the call no graph has


@dataclass(frozen=True, eq=False)
class Type:
    """What is known of a tensor while it is traced."""

    shape: tuple[Size, ...]
    dtype: Any
    device: Any
    stride: tuple[Size, ...] = ()
    offset: Size = 0
    problem: str = ""  # why Plait has no such tensor

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Type) and repr(self) == repr(other)  # A Dim's == may not know.

    def __hash__(self) -> int:
        return hash(self.shape)

    def has_shape_of(self, other: "Type") -> bool:
        return same_shape(self.shape, other.shape)

    def at(self, sizes: Mapping[str, int]) -> "Type":
        """For these values of the names."""
        if not sizes:
            return self
        shape, stride = (tuple(value_of(n, sizes) for n in x) for x in (self.shape, self.stride))
        return Type(shape, self.dtype, self.device, stride)

    def make(self) -> Any:
        """An uninitialised tensor of this type and layout."""
        shape, stride = map_leaves((self.shape, self.stride), Dim, symbolic_integer)
        if len(stride) != len(shape):
            return torch.empty(shape, dtype=self.dtype, device=self.device)
        return torch.empty_strided(shape, stride, dtype=self.dtype, device=self.device)


def is_differentiable(dtype: Any) -> bool:
    return dtype is not None and bool(dtype.is_floating_point or dtype.is_complex)


def size_of(size: Any) -> Any:
    """An int or a Dim, or None if it depends on data."""
    return size if isinstance(size, int) else environment_of(size).size(size)


def type_of(value: Any) -> Any:
    """A Type, or a list of them for an op with several results."""
    if isinstance(value, list | tuple):
        return [type_of(item) for item in value]
    if not isinstance(value, torch.Tensor):
        return Type((), None, None, problem="it turns a tensor's value into a Python value")
    if value.layout != torch.strided or value.is_nested:
        return Type((), value.dtype, value.device, problem="its result is not a dense tensor")
    shape, stride = (tuple(map(size_of, sizes)) for sizes in (value.shape, value.stride()))
    if None in shape:
        return Type((), value.dtype, value.device, problem="its result's shape depends on data")
    return Type(shape, value.dtype, value.device, stride, size_of(value.storage_offset()))


@dataclass(frozen=True)
class Site:
    """Where an op was called, and in which modes."""

    file: str = ""
    line: int = 0
    scope: str = ""
    grad_enabled: bool = True
    autocast: Any = None  # the half type, False in a region that turns it off, or None
    names_type: bool = False  # `x.float()`, unlike `x.to(device)`

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


_serial_numbers = itertools.count()


def next_serial_number() -> int:
    """Every node that is made later has a larger one."""
    return next(_serial_numbers)


@dataclass(eq=False, repr=False)
class Region:
    """The op of a node that stands for a call of a function, whose body has inputs of its own."""

    start: int = field(default_factory=next_serial_number)
    inputs: list["Node"] = field(default_factory=list)
    results: list["Node"] = field(default_factory=list)

    def roots(self) -> list["Node"]:
        return self.results

    def body(self) -> list["Node"]:
        reached = in_order(
            self.roots(), operands=lambda x: x.operands() if x.serial_number > self.start else ()
        )
        return [node for node in reached if node.serial_number > self.start]

    def captured(self) -> list["Node"]:
        """The nodes from before the call that the body reads, other than constants."""
        found: dict[Node, None] = {}

        def inner_operands(node: Node) -> Iterable[Node]:
            if node.serial_number > self.start:
                return node.operands()
            if not node.is_constant:
                found[node] = None
            return ()

        in_order(self.roots(), operands=inner_operands)
        return list(found)


@functools.cache
def _may_vary(op: Any) -> bool:
    """Whether two calls with the same arguments may differ."""
    return torch.Tag.nondeterministic_seeded in op.tags or not is_pytorchs(op)


_ONLY_IN_A_RUN = (
    *(Special.CHECK, Special.NO_GRADIENT, Special.IS_NOT_AUTOCAST, Special.NUMBER),
    *(Special.WATCHED, Special.KEY, Special.EARLIER_GRAD),
)
_LENDS_TYPE = (aten.type_as, aten.to, aten.view_as, aten.reshape_as, aten.expand_as)


class Node:
    """An op with its arguments, which are in the schema's order and have its defaults."""

    def __init__(
        self, op: Any, args: Iterable[Any], type: Any, site: Site, kwargs: Any = None
    ) -> None:
        self.op = op
        self.args = tuple(args)
        self.kwargs: dict[str, Any] = dict(kwargs or {})
        self.type = type
        self.site = site
        self.serial_number = next_serial_number()
        leaves = list(_leaves((self.args, self.kwargs)))
        operands = [leaf for leaf in leaves if isinstance(leaf, Node)]
        is_open = op is Special.INPUT or isinstance(op, Region)
        self.takes_a_name = any(map(_has_a_name, leaves))
        needs_run = op in _ONLY_IN_A_RUN or (is_op(op) and _may_vary(op)) or self.takes_a_name
        self.is_constant: bool = not (is_open or needs_run) and all(
            operand.is_constant for operand in operands
        )
        may_be_float = isinstance(type, list) or is_differentiable(type.dtype)
        # Whether a gradient would pass through it if nothing stopped that.
        self.reads_gradient: bool = may_be_float and (
            is_open or any(operand.has_gradient for operand in operands)
        )
        is_tracked = may_be_float and site.grad_enabled and op != aten.detach.default
        self.has_gradient: bool = self.reads_gradient and is_tracked
        # What PyTorch would say for the examples. A gradient by other inputs may be taken later.
        sources = operands[:1] if getattr(op, "overloadpacket", op) in _LENDS_TYPE else operands
        self.requires_grad: bool = is_tracked and any(x.requires_grad for x in sources)
        self.is_leaf = op is Special.INPUT
        self.had_grad = False  # for an input: whether the example has a `.grad`
        self.is_watched = False  # whether the function differentiates by it
        self.is_read = False  # by a node that a gradient may pass through
        for operand in operands if self.has_gradient else ():
            operand.is_read = True
        self.hides_readers = False  # whether it is a call's result that the call also reads
        self.key: Node | None = None  # from which it draws, if not from the graph's next one
        self.is_frozen = False  # for an input: its readers give it no gradient
        # For an input: where the function was told that it does not require grad.
        self.assumed_constant_at: Site | None = None
        # For an input that the function found outside its arguments: the tensor.
        self.outside: Any = None
        # Whether it depends on no other inputs than those, so that its present value is known.
        self.is_known: bool = self.is_constant or (
            not (is_open or needs_run) and all(operand.is_known for operand in operands)
        )

    def operands(self) -> list["Node"]:
        captured = self.op.captured() if isinstance(self.op, Region) else []
        return [*nodes_in((self.args, self.kwargs, self.key)), *captured]

    def item(self, position: int) -> "Node":
        return Node(Special.ITEM, (self, position), self.type[position], self.site)


def watched(value: Node, site: Site) -> Node:
    """The same value as a tensor of its own that requires grad."""
    site = replace(site, grad_enabled=True, autocast=None)
    node = Node(Special.WATCHED, [value], value.type, site)
    node.is_leaf = not value.requires_grad
    node.requires_grad = node.has_gradient = node.reads_gradient = True
    return node


@dataclass(frozen=True)
class View:
    """A call of a view op, apart from the tensor that it is applied to."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    position: int | None = None  # among several results

    @staticmethod
    def of(node: Node) -> "View":
        call, position = node.args if node.op is Special.ITEM else (node, None)
        # A further operand, as in `view_as`, only lends its shape.
        args = map_leaves(call.args[1:], Node, lambda operand: operand.type)
        return View(call.op, tuple(args), call.kwargs, position)

    def __call__(self, tensor: Any, sizes: Mapping[str, int] | None = None) -> Any:
        args = map_leaves(self.args, Type, lambda type: type.at(sizes or {}).make())
        args = map_leaves(args, Dim, lambda size: value_of(size, sizes)) if sizes else args
        result = self.op(tensor, *args, **self.kwargs)
        return result if self.position is None else result[self.position]


def differentiated(node: Node) -> list[Node]:
    """The operands to which `node` may pass a gradient."""
    return node.operands() if node.has_gradient else []


def with_bodies(node: Node) -> list[Node]:
    return [*node.operands(), *(node.op.roots() if isinstance(node.op, Region) else [])]


def _leaves(tree: Any) -> Iterator[Any]:
    for branch in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(branch, list | tuple | dict):
            yield from _leaves(branch)
        else:
            yield branch


def _has_a_name(leaf: Any) -> bool:
    if isinstance(leaf, View):
        return any(map(_has_a_name, _leaves(leaf.args)))
    return isinstance(leaf, Dim) or (isinstance(leaf, Type) and is_named(leaf.shape))


def nodes_in(tree: Any) -> Iterator[Node]:
    return (leaf for leaf in _leaves([tree]) if isinstance(leaf, Node))


def map_leaves(tree: Any, kind: Any, fn: Callable[[Any], Any]) -> Any:
    """An op's arguments, with `fn` applied to those of the class `kind`."""
    if isinstance(tree, kind):
        return fn(tree)
    if isinstance(tree, list | tuple):
        return [map_leaves(branch, kind, fn) for branch in tree]
    if isinstance(tree, dict):
        return {key: map_leaves(branch, kind, fn) for key, branch in tree.items()}
    return tree


def in_order(
    roots: Iterable[Node],
    done: Container[Node] = (),
    operands: Callable[[Node], Iterable[Node]] = Node.operands,
) -> list[Node]:
    """The nodes that `roots` need, each after its operands, and otherwise as they were called."""
    needed: dict[Node, list[Node]] = {}
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node not in needed and node not in done:
            needed[node] = list(operands(node))
            pending += needed[node]
    ordered: dict[Node, None] = {}
    # A rewrite gives old nodes new operands, so the serial numbers alone are no order.
    pending = sorted(needed, key=lambda node: -node.serial_number)
    while pending:
        waits_for = [x for x in needed[pending[-1]] if x in needed and x not in ordered]
        if waits_for:
            pending += waits_for
        else:
            ordered[pending.pop()] = None
    return list(ordered)
