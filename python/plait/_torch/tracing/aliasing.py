"""Turns the FX nodes of a trace, which share and mutate memory, into Nodes, which do not.

PyTorch's own functionalisation would decompose every op that may return its argument, and so lose
a `.float()` that only matters under a later autocast.
"""

import operator
from dataclasses import dataclass, replace
from typing import Any

import torch

from plait._error import Error
from plait._torch.internals import flatten, schema_of, storage_id
from plait._torch.ir.nodes import Node, Site, Special, View, aten, map_leaves, type_of
from plait._torch.ir.schemas import functional_variant, with_defaults, written_arguments
from plait._torch.known import only_computes
from plait._torch.tracing.symbols import without_symbols

# Where these change nothing they return the tensor itself, so `no_grad` does not detach it.
_MAY_RETURN_SELF = {
    getattr(aten, name)
    for name in [
        "to",
        "type_as",
        "contiguous",
        "flatten",
        "positive",
        "atleast_1d",
        "atleast_2d",
        "atleast_3d",
        "conj",
        "resolve_conj",
        "resolve_neg",
        "real",
        "sum_to_size",
        "lift_fresh",
    ]
}
# So do these, but the tensors without data do not show it.
_DROPOUTS = {
    getattr(aten, f"{kind}dropout{in_place}").default
    for kind in ("", "feature_", "alpha_", "feature_alpha_")
    for in_place in ("", "_")
}
# These read only the type of their first operand.
_MAKES_ALIKE = {
    getattr(aten, name)
    for name in [
        "zeros_like",
        "ones_like",
        "full_like",
        "empty_like",
        "rand_like",
        "randn_like",
        "new_zeros",
        "new_ones",
        "new_full",
        "new_empty",
        "new_empty_strided",
    ]
}
# Their schemas do not say that they update the running statistics.
_TRACKING_NORMS = (aten.batch_norm.default, aten.instance_norm.default)


@dataclass(eq=False)
class Memory:
    depth: int  # how many regions were open when it was made
    fixed: str = ""  # why it must not be written
    version: int = 0


@dataclass(eq=False)
class Variable:
    """A tensor of the program. If it has a parent, its value is a view of the parent's."""

    memory: Memory
    value: Node
    parent: "Variable | None" = None
    view: Node | None = None  # the first value, from which the later ones are made
    version: int = 0
    input: Node | None = None  # its first value, if that is an input
    owner: Node | None = None  # its first value as a leaf, once its flag has been changed

    def chain(self) -> list["Variable"]:
        """Itself and its ancestors, the owner of the memory last."""
        chain = [self]
        while (parent := chain[-1].parent) is not None:
            chain.append(parent)
        return chain

    def read(self) -> Node:
        if self.version != self.memory.version:
            for variable in reversed(self.chain()):
                if variable.version != self.memory.version and variable.parent and variable.view:
                    variable.value = _view_again(variable.view, variable.parent.value)
                    variable.version = self.memory.version
        return self.value


def _view_again(view: Node, base: Node) -> Node:
    if view.op is Special.ITEM:
        return _view_again(view.args[0], base).item(view.args[1])
    return Node(view.op, (base, *view.args[1:]), view.type, view.site, view.kwargs)


def _shares_memory(a: Any, b: Any) -> bool:
    both_dense = all(
        isinstance(x, torch.Tensor) and x.layout == torch.strided and not x.is_nested
        for x in (a, b)
    )
    return both_dense and storage_id(a) == storage_id(b)


class Functionalizer:
    def __init__(self) -> None:
        self.variables: dict[Any, Any] = {}  # for each FX node, a Variable or a list of them
        self.depth = 0
        # Calls that may do more than give a result, and so are refused even if that goes unread.
        self.refusals: list[tuple[Any, str, Site]] = []

    def new_variable(self, value: Node, fixed: str = "") -> Variable:
        is_input = value.op is Special.INPUT
        return Variable(Memory(self.depth, fixed), value, input=value if is_input else None)

    def add_call(self, call: Any, site: Site) -> None:
        if call.target is operator.getitem and isinstance(self.variables[call.args[0]], list):
            self.variables[call] = self.variables[call.args[0]][call.args[1]]
            return
        op = call.target
        if "batch_norm" in str(op) and op != aten.batch_norm.default:
            raise Error(f"{site}: from_torch: {op} writes unseen.\nUse F.batch_norm.")
        traced = with_defaults(op, call.args, call.kwargs)
        args, kwargs = map_leaves(traced, torch.fx.Node, self.variables.__getitem__)
        args, kwargs = without_symbols(op, args, kwargs, site)
        if not only_computes(op):
            self.refusals.append((op, "", site))
        elif any(isinstance(x, torch.Generator) for x in (*args, *kwargs.values())):
            self.refusals.append((op, "with a generator of its own", site))
        written = written_arguments(op, args, kwargs)
        if op in _DROPOUTS and not (args[1] and args[2]):  # the rate, and whether it trains
            result = args[0]
        elif written and torch.Tag.inplace_view in op.tags:
            result = self._change_view(op, args, kwargs, call.meta["val"], site)
        elif written:
            result = self._mutate(op, args, kwargs, written, call.meta.get("val"), site)
        elif op in _TRACKING_NORMS and args[5] and args[3] is not None:
            result = self._track_statistics(op, args, call.meta["val"], site)
        else:
            result = self._compute(op, args, kwargs, call.meta.get("val"), traced[0], site)
        self.variables[call] = result

    def write(self, variable: Variable, value: Node, site: Site) -> None:
        memory = variable.memory
        if memory.fixed:
            raise Error(f"{site}: from_torch: this writes into {memory.fixed}")
        if memory.depth < self.depth:
            raise Error(
                f"{site}: from_torch: inside grad, vmap, cond, scan or an autograd.Function, this "
                "writes into a tensor from outside.\nReturn the new value instead. If it is a "
                "batch norm, call eval() on it."
            )
        variable.read()
        memory.version += 1
        tracked = replace(site, grad_enabled=True, autocast=None)
        is_unseen = not site.grad_enabled
        for link in variable.chain():
            # Autograd does not see such a write, and leaves the tensor's history as it was.
            if is_unseen and link.value.has_gradient:
                value = Node(Special.KEEP_GRADIENT, (link.value, value), value.type, tracked)
                value.is_leaf = link.value.is_leaf
            link.value, link.version = value, memory.version
            if link.parent and link.view:
                base = link.parent.value
                is_unseen = link.view.op == aten.detach.default or not link.view.site.grad_enabled
                value = Node(
                    Special.WRITE_BACK, (base, View.of(link.view), value), base.type, tracked
                )

    def _node(self, op: Any, args: Any, kwargs: Any, type: Any, site: Site) -> Node:
        args, kwargs = map_leaves((args, kwargs), Variable, Variable.read)
        return Node(op, args, type, site, kwargs)

    def _compute(self, op: Any, args: Any, kwargs: Any, result: Any, fx: Any, site: Site) -> Any:
        first = fx[0] if fx else None
        packet = getattr(op, "overloadpacket", None)
        conjugates = packet is aten.conj and result.is_complex()
        if isinstance(first, torch.fx.Node) and packet in _MAY_RETURN_SELF and not conjugates:
            before = first.meta.get("val")
            if _shares_memory(result, before) and type_of(result) == type_of(before):
                if not site.names_type:
                    return args[0]
                site = replace(site, grad_enabled=True)
        if packet in _MAKES_ALIKE and not type_of(result).problem:
            args = [args[0].value.type, *args[1:]]
        node = self._node(op, args, kwargs, type_of(result), site)
        if not isinstance(result, list | tuple):
            return self._variable_for(node, result, fx)
        return [self._variable_for(node.item(i), part, fx) for i, part in enumerate(result)]

    def _variable_for(self, node: Node, result: Any, fx: Any) -> Variable:
        first = fx[0] if fx else None
        if isinstance(first, torch.fx.Node) and _shares_memory(result, first.meta.get("val")):
            return self._view_of(self.variables[first], node)
        for source in flatten(fx)[0]:
            if isinstance(source, torch.fx.Node) and _shares_memory(result, source.meta.get("val")):
                # As from meshgrid or einsum. It is up to date only until the memory is written.
                self.variables[source].memory.fixed = reason = (
                    f"a tensor that shares memory with a result of the call at {node.site}.\n"
                    "Write into a clone."
                )
                return self.new_variable(node, reason)
        return self.new_variable(node)

    @staticmethod
    def _view_of(parent: Variable, view: Node) -> Variable:
        return Variable(parent.memory, view, parent, view, parent.memory.version)

    def _change_view(self, op: Any, args: Any, kwargs: Any, result: Any, site: Site) -> Variable:
        """For `x.squeeze_()` and the like, after which the trace knows `x` by the new node."""
        if args[0].input and op != aten.detach_.default:
            raise Error(f"{site}: from_torch: {op} changes the shape of an input in place.")
        variant = aten.transpose.int if op == aten.transpose_.default else functional_variant(op)
        return self._view_of(
            args[0], self._node(variant or op, args, kwargs, type_of(result), site)
        )

    def _mutate(
        self, op: Any, args: Any, kwargs: Any, written: list[Any], result: Any, site: Site
    ) -> Any:
        targets = [x for item in written for x in (item if isinstance(item, list) else [item])]
        targets = [target for target in targets if target is not None]
        variant = functional_variant(op)
        if variant is not None:
            outs = {argument.name for argument in schema_of(op).arguments if argument.is_out}
            kwargs = {name: value for name, value in kwargs.items() if name not in outs}
        if site.autocast:
            site = replace(site, autocast=False)  # PyTorch casts no op that writes in place
        is_single = len(targets) == 1 and isinstance(result, torch.Tensor)
        types = [target.value.type for target in targets]
        if len(schema_of(op).returns) == len(targets):
            types = type_of([result] if is_single else result)  # `out=` may have been resized
        returns_targets = len(schema_of(op).returns) == 0 or all(
            item.alias_info is not None for item in schema_of(op).returns
        )
        # Without a variant the node keeps the mutating op, which is then reported as unsupported.
        pure = variant if variant is not None and returns_targets else op
        node = self._node(pure, args, kwargs, types[0] if is_single else types, site)
        for position, target in enumerate(targets):
            self.write(target, node if is_single else node.item(position), site)
        if returns_targets:
            return targets[0] if is_single else targets
        return map_leaves(result, torch.Tensor, lambda _: self.new_variable(node))

    def _track_statistics(self, op: Any, args: Any, result: Any, site: Site) -> Variable:
        statistics = args[3:5]
        types = [type_of(result), *(variable.value.type for variable in statistics)]
        node = self._node(Special.TRACKED_NORM, (op, *args), {}, types, site)
        for position, variable in enumerate(statistics, 1):
            value = Node(aten.detach.default, [node.item(position)], types[position], site)
            self.write(variable, value, replace(site, grad_enabled=True))
        return self.new_variable(node.item(0))
