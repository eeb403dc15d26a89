"""The modules that a traced call touches: what it reads of them, and what it leaves in them."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch

from plait._torch import internals
from plait._torch.ir.trees import tensors_in

_ABSENT = object()
_BUILT_IN = frozenset(vars(torch.nn.Module())) - {"training"}
_PLAIN = (bool, int, float, str, type(None))


def _is_plain(value: Any) -> bool:
    if type(value) in (tuple, list, dict):
        return all(type(x) in _PLAIN for x in (value.values() if type(value) is dict else value))
    return type(value) in _PLAIN


@dataclass(eq=False)
class Root:
    """A module that was met before any that holds it."""

    module: Any
    trees: tuple[str, ...] = ()  # of its inputs, once it has any


@dataclass(eq=False)
class Met:
    module: Any
    root: Root
    path: str
    before: list[dict[str, Any]]  # its tables as they were
    containers: dict[str, Any] = field(default_factory=dict)  # likewise its dicts and lists
    read: set[str] = field(default_factory=set)  # plain attributes, before the call set them
    written: set[str] = field(default_factory=set)
    is_called: bool = False

    def settings(self) -> dict[str, Any]:
        """The Python values that went into the graph, and that only the user changes."""
        settings = {name: self.before[0][name] for name in self.read - self.written}
        for name in settings.keys() & self.containers.keys():
            now = settings.pop(name)
            if _is_plain(now) and now == self.containers[name]:  # or it is a log or a cache
                settings[name] = self.containers[name]
        if self.is_called:  # such as a layer's absent bias
            settings |= {name: None for name, x in self.before[1].items() if x is None}
        if "training" in self.read:  # The function may set it, and then put it back.
            settings["training"] = self.before[0]["training"]
        return settings


class ModuleState:
    def __init__(self, on_root: Callable[[Any], None]) -> None:
        self.met: dict[int, Met] = {}  # by the id of a module
        # By the id of a tensor: its module, and its key there.
        self.places: dict[int, tuple[Met, str]] = {}
        self._on_root = on_root
        self._made: dict[int, Any] = {}  # modules that the call itself has made

    def meet(self, module: Any, trees: tuple[str, ...] = ()) -> Met | None:
        if id(module) in self.met or id(module) in self._made:
            return self.met.get(id(module))
        self._made[id(module)] = module  # also while its attributes are looked at below
        if not internals.is_initialised(module):
            return None
        root = Root(module, trees)
        self._add(module, root, "")
        self._on_root(module)
        return self.met[id(module)]

    def _add(self, module: Any, root: Root, path: str) -> None:
        self._made[id(module)] = module
        tables = internals.tables_of(module)
        met = self.met[id(module)] = Met(module, root, path, list(map(dict, tables)))
        del self._made[id(module)]
        for table in reversed(met.before):
            for key, value in table.items():
                if isinstance(value, torch.Tensor):
                    self.places.setdefault(id(value), (met, key))
                elif type(value) in (dict, list) and key not in _BUILT_IN:
                    met.containers[key] = value.copy()
        for key, child in internals.children_of(module).items():
            if child is not None and id(child) not in self.met:
                self._add(child, root, f"{path}{key}.")

    @contextlib.contextmanager
    def watching_attributes(self) -> Iterator[None]:
        thread, set_attribute = threading.get_ident(), torch.nn.Module.__setattr__

        def on_read(module: Any, name: str) -> Any:
            if threading.get_ident() != thread:
                return object.__getattribute__(module, name)
            met = self.met.get(id(module)) or self.meet(module)
            value = object.__getattribute__(module, name)
            is_own = met and name not in _BUILT_IN and name in met.before[0]
            if met and is_own and name not in met.written and _is_plain(value):
                met.read.add(name)
            return value

        def on_write(module: Any, name: str, value: Any) -> None:
            if threading.get_ident() == thread and (met := self.meet(module)):
                met.written.add(name)
            set_attribute(module, name, value)

        with (
            mock.patch.object(torch.nn.Module, "__getattribute__", on_read),
            mock.patch.object(torch.nn.Module, "__setattr__", on_write),
        ):
            yield

    def assignments(self) -> Iterator[tuple[Met, str, Any, Any]]:
        """The name, old value and new value of each attribute that now holds a traced tensor."""
        for met in list(self.met.values()):
            for table, before in zip(internals.tables_of(met.module), met.before, strict=True):
                for name, value in list(table.items()):
                    old = met.containers.get(name, before.get(name, _ABSENT))
                    if value is not old and any(map(internals.is_traced, tensors_in(value))):
                        yield met, name, old, value

    def restore(self) -> None:
        """Takes traced tensors out of the modules, with what was set beside them, like a length."""
        for met in dict.fromkeys(met for met, *_ in self.assignments()):
            for table, before in zip(internals.tables_of(met.module), met.before, strict=True):
                table.clear()
                table.update(before)
            for name, contents in met.containers.items():
                met.written.add(name)
                container = met.before[0][name]
                container.clear()
                (container.update if isinstance(container, dict) else container.extend)(contents)
