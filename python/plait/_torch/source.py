"""What an imported graph takes for granted of the Python objects that it came from.

A call checks it, so that a graph never stands for a function that has since become another.
"""

import functools
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from plait._error import Error
from plait._torch import internals
from plait._torch.capture.call import Captured
from plait._torch.capture.module_state import Met, Root
from plait._torch.ir.nodes import Node
from plait._torch.overlap import written_and_shared
from plait._torch.tracing.outside import Pinned
from plait._trees import is_within

_AGAIN = "Import the function again, and keep a program for each case."
_SEQUENCES = (torch.nn.Sequential, torch.nn.ModuleList)


def _makeups(modules: list[Any]) -> list[tuple[str, int, int]]:
    """The class of each, and its numbers of hooks and of layers."""
    return [
        (type(x).__name__, hooks, len(internals.children_of(x)) if isinstance(x, _SEQUENCES) else 0)
        for x, hooks in zip(modules, internals.count_hooks(modules), strict=True)
    ]


class _Row(NamedTuple):
    parent: int  # among the rows
    key: str
    path: str
    makeup: tuple[str, int, int] | None  # if that matters
    settings: dict[str, Any]


@dataclass
class ModuleFacts:
    """Of a module and those in it. A call may bring another module in its place."""

    trees: tuple[str, ...]  # the inputs that a call fills from it
    module: "weakref.ref[Any] | None"  # if there are none
    rows: list[_Row]
    ties: list[list[tuple[int, str]]]  # for each tied parameter, its rows and keys

    @staticmethod
    def of(root: Root, everyone: Iterable[Met], trees: tuple[str, ...]) -> "ModuleFacts":
        rows: list[_Row] = []
        positions: dict[str, int] = {}
        places: dict[int, list[tuple[int, str]]] = {}
        for met in everyone:
            if met.root is root:
                parent, _, key = met.path.removesuffix(".").rpartition(".")
                matters = met.is_called or isinstance(met.module, _SEQUENCES)
                makeup = _makeups([met.module])[0] if matters else None
                rows.append(_Row(positions.get(parent, 0), key, met.path, makeup, met.settings()))
                positions[met.path.removesuffix(".")] = len(rows) - 1
                for name, parameter in met.before[1].items():
                    if parameter is not None:
                        places.setdefault(id(parameter), []).append((len(rows) - 1, name))
        ties = [found for found in places.values() if len(found) > 1]
        return ModuleFacts(trees, None if trees else weakref.ref(root.module), rows, ties)

    def check(self, given: Mapping[str, Any]) -> None:
        if self.module:
            root = self.module()
        else:
            root = next((given[tree] for tree in self.trees if tree in given), None)
        if root is None:
            return
        if self.rows[0].makeup and type(root).__name__ != self.rows[0].makeup[0]:
            root = internals.uncompiled(root)
        modules = [root]
        for parent, key in self._places:
            holder = modules[parent]
            modules.append(None if holder is None else internals.children_of(holder).get(key))
        self._check_makeups(modules)
        for row, name, old in self._settings:
            new = getattr(modules[row], name, old)
            if new is not old and (isinstance(new, torch.Tensor) or new != old):
                raise Error(self._change(self._name(root, self.rows[row].path), name, old, new))
        for tie in self.ties:
            if len({id(getattr(modules[row], key, None)) for row, key in tie}) > 1:
                names = " and ".join(
                    self._name(root, self.rows[row].path + key) for row, key in tie
                )
                raise Error(f"{names} were tied when they were imported, but are not.\n{_AGAIN}")

    def _check_makeups(self, modules: list[Any]) -> None:
        rows, makeups = self._makeups
        found = _makeups([modules[row] for row in rows if modules[row] is not None])
        if found != makeups:
            for position, row in enumerate(rows):
                if modules[row] is None or found[position] != makeups[position]:
                    raise Error(
                        f"{self._name(modules[0], self.rows[row].path)} has another class, or "
                        f"other hooks or layers, than when it was imported.\n{_AGAIN}"
                    )

    # The rows by column, since each call goes through hundreds.

    @functools.cached_property
    def _places(self) -> list[tuple[int, str]]:
        return [(row.parent, row.key) for row in self.rows[1:]]

    @functools.cached_property
    def _makeups(self) -> tuple[list[int], list[Any]]:
        rows = [index for index, row in enumerate(self.rows) if row.makeup]
        return rows, [self.rows[index].makeup for index in rows]

    @functools.cached_property
    def _settings(self) -> list[tuple[int, str, Any]]:
        return [
            (i, *setting) for i, row in enumerate(self.rows) for setting in row.settings.items()
        ]

    @staticmethod
    def _name(root: Any, path: str) -> str:
        return f"{type(root).__name__}.{path}".removesuffix(".")

    @staticmethod
    def _change(module: str, name: str, old: Any, new: Any) -> str:
        if name != "training":
            return f"{module}.{name} is {new!r}, but was imported as {old!r}.\n{_AGAIN}"
        now, then = ("training", "eval") if new else ("eval", "training")
        return f"{module} is in {now} mode, but was imported in {then} mode.\n{_AGAIN}"


@dataclass
class Source:
    modules: list[ModuleFacts] = field(default_factory=list)
    pinned: list[Pinned] = field(default_factory=list)
    flags_read: dict[str, bool] = field(default_factory=dict)  # `requires_grad`, by input
    flags_left: dict[str, bool] = field(default_factory=dict)  # where the function sets it
    assigned: frozenset[str] = frozenset()  # updated inputs that are replaced
    written: tuple[str, ...] = ()  # and those that are written into

    @staticmethod
    def of(captured: Captured, inputs: Mapping[str, Node]) -> "Source":
        everyone, flags = captured.modules.met.values(), captured.flags
        modules = []
        for root in dict.fromkeys(met.root for met in everyone):
            trees = tuple(t for t in root.trees if any(is_within(name, [t]) for name in inputs))
            modules.append(ModuleFacts.of(root, everyone, trees))
        return Source(
            modules,
            captured.outside.take_pinned(),
            {name: x.requires_grad for name, x in inputs.items() if x in flags.inputs_read},
            {name: flags.inputs_set[x] for name, x in inputs.items() if x in flags.inputs_set},
            frozenset(captured.assigned),
            tuple(name for name in captured.updates if name not in captured.assigned),
        )

    def check(
        self, inputs: Mapping[str, Any], modules: Mapping[str, Any], differentiated: list[str]
    ) -> None:
        """`modules` has those among a call's arguments, by the name of their tree."""
        for facts in self.modules:
            facts.check(modules)
        _check_pinned(self.pinned)
        if self.written and (pair := written_and_shared(inputs, self.written)):
            raise Error(
                f"the function writes into '{pair[0]}', which shares memory with '{pair[1]}'.\n"
                "Pass a clone of one."
            )
        for name, flag in self.flags_read.items():
            if isinstance(x := inputs.get(name), torch.nn.Parameter) and x.requires_grad != flag:
                raise Error(
                    f"the function reads requires_grad of '{name}', which was {flag} when it was "
                    f"imported.\n{_AGAIN}"
                )
        tensors = [x for name in differentiated if isinstance(x := inputs[name], torch.Tensor)]
        if hooked := internals.with_gradient_hooks(tensors):
            name = next(name for name in differentiated if inputs[name] is hooked[0])
            raise Error(
                f"'{name}' has a gradient hook, which a program does not run.\nRemove it, or "
                "pass the tensor detached."
            )

    def is_empty(self) -> bool:
        return self == Source()

    def leave_flags(self, inputs: Mapping[str, Any]) -> None:
        for name, flag in self.flags_left.items():
            if isinstance(x := inputs.get(name), torch.nn.Parameter):
                x.requires_grad_(flag)

    def portable(self) -> "Source | None":
        """What still applies in a pickle, which shares no object with the function."""
        modules = [facts for facts in self.modules if facts.trees]
        kept = replace(self, modules=modules, pinned=[])
        return None if kept.is_empty() else kept


def _check_pinned(pinned: Iterable[Pinned]) -> None:
    for value in pinned:
        if value.has_changed():
            raise Error(
                f"{value.site}: the graph holds the value of a tensor or an array that the "
                "function reads here, and that has changed since the import.\n"
                "Import the function again."
            )
