"""Between a graph's flat, named inputs and outputs and the trees that Python code holds."""

import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, SupportsIndex

from plait._error import Error

CLOSURE = "closure"  # the tree of what an imported function finds outside its arguments
_MAX_NAMES_SHOWN = 8


def listed(names: Iterable[str]) -> str:
    every = list(names)
    hidden = len(every) - _MAX_NAMES_SHOWN
    return ", ".join(every[:_MAX_NAMES_SHOWN]) + (f" and {hidden} more" if hidden > 0 else "")


def argument_of(name: str) -> str:
    return name.partition(".")[0]


def is_within(name: str, trees: Iterable[str]) -> bool:
    """Whether `name` is one of `trees`, or lies in one: "params.fc.bias" lies in "params"."""
    return any(f"{name}.".startswith(f"{tree}.") for tree in trees)


@dataclass
class _Branch:
    """The inputs whose names start with the same dotted parts."""

    name: str = ""
    position: int | None = None  # of the input with just that name
    children: dict[str, "_Branch"] = field(default_factory=dict)
    below: dict[str, int] = field(default_factory=dict)  # positions, by the rest of the name

    def add(self, name: str, position: int) -> None:
        self.below[name] = position
        first, dot, rest = name.partition(".")
        child = self.children.setdefault(first, _Branch(f"{self.name}.{first}".lstrip(".")))
        if dot:
            child.add(rest, position)
        else:
            child.position = position

    def find(self, path: str) -> "_Branch | None":
        first, dot, rest = path.partition(".")
        child = self.children.get(first)
        return child.find(rest) if child and dot else child

    @functools.cached_property
    def span(self) -> slice | None:
        """Its positions, if it is a list of inputs that stand together."""
        first, count = self.below.get("0", 0), len(self.below)
        is_list = self.below == {str(index): first + index for index in range(count)}
        return slice(first, first + count) if is_list else None


def _module_class() -> Any:
    return getattr(sys.modules.get("torch.nn"), "Module", ())


def _has_tree(values: Iterable[Any]) -> bool:
    trees = (Mapping, list, tuple, _module_class())
    return any(issubclass(kind, trees) for kind in set(map(type, values)))


def _find_modules(prefix: str, tree: Any, module_class: Any, found: dict[str, Any]) -> None:
    if _has_tree(tree.values() if isinstance(tree, dict) else tree):
        for key, entry in tree.items() if isinstance(tree, dict) else enumerate(tree):
            if isinstance(entry, module_class):
                found[f"{prefix}{key}"] = entry
            elif isinstance(entry, dict | list | tuple):
                _find_modules(f"{prefix}{key}.", entry, module_class, found)


def _fill_from_module(
    branch: _Branch, module: Any, leaves: list[Any], members_of: Callable[[Any], Any]
) -> None:
    # A module's __getattr__ is several times slower than these tables, at every call.
    parameters, buffers, submodules = members_of(module)
    for key, child in branch.children.items():
        if child.position is not None:
            if (value := parameters.get(key)) is None and (value := buffers.get(key)) is None:
                value = getattr(module, key, None)
            leaves[child.position] = value
        elif (submodule := submodules.get(key)) is not None:
            _fill_from_module(child, submodule, leaves, members_of)
        else:
            _fill(child, getattr(module, key, None), leaves)


def _fill(branch: _Branch, value: Any, leaves: list[Any]) -> None:
    """Sets each leaf of `branch` to what `value` has for it, or else to None."""
    if branch.position is not None:
        leaves[branch.position] = value
        return
    if type(value) in (list, tuple) and branch.span and len(value) == len(branch.below):
        leaves[branch.span] = value
        return
    for position in branch.below.values():
        leaves[position] = None
    if isinstance(value, _module_class()):
        from plait._torch import internals

        _fill_from_module(branch, value, leaves, internals.members_of)
    elif isinstance(value, Mapping):
        _fill_entries(branch, value.items(), leaves)
    elif isinstance(value, list | tuple):
        fields = getattr(value, "_fields", ())  # of a named tuple
        for index, entry in enumerate(value):
            key = fields[index] if fields and fields[index] in branch.children else str(index)
            if hasattr(entry, "__dlpack__") and not branch.find(key):
                raise Error(f"the graph has no input '{branch.name}.{key}'.")
            _fill_entries(branch, [(key, entry)], leaves)


def _fill_entries(branch: _Branch, entries: Iterable[tuple[Any, Any]], leaves: list[Any]) -> None:
    position_of = branch.below.get
    for key, entry in entries:
        if (position := position_of(key)) is not None:
            leaves[position] = entry
        elif child := branch.find(str(key)):
            _fill(child, entry, leaves)


class Signature:
    """How a call's arguments become a graph's inputs. "params.fc.bias" belongs to `params`."""

    def __init__(self, input_names: Iterable[str], bound: Mapping[str, Any]) -> None:
        self.names = list(input_names)
        self._root = _Branch()
        for position, name in enumerate(self.names):
            self._root.add(name, position)
        self._bound = {name: value for name, value in bound.items() if self.has(name)}
        self._free_inputs = [name for name in self.names if not is_within(name, self._bound)]
        self._free_arguments = list(dict.fromkeys(map(argument_of, self._free_inputs)))

    def free_inputs(self) -> list[str]:
        """Those that are not bound."""
        return self._free_inputs

    def bound_leaves(self) -> list[Any]:
        """But for a closure's on the host, which a function may well move to a GPU."""
        return [
            leaf
            for name, leaf in zip(self.names, self.leaves_of(self._bound), strict=True)
            if leaf is not None
            and not (name.startswith(CLOSURE) and getattr(leaf, "is_cpu", False))
        ]

    def modules(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Those that a call takes inputs from, by the names of their trees."""
        found: dict[str, Any] = {}
        _find_modules("", self._bound | self._given(args, kwargs), _module_class(), found)
        return found

    def given_leaves(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        return [leaf for leaf in self.leaves_of(self._given(args, kwargs)) if leaf is not None]

    def has(self, path: str) -> bool:
        return self._root.find(path) is not None

    def check_keywords(self, keywords: Mapping[str, Any]) -> None:
        for name, value in keywords.items():
            if not self.has(name) and not (isinstance(value, Mapping) and not value):
                arguments = listed(self._root.children) or "none"
                raise Error(f"the graph has no input '{name}'. Its arguments are: {arguments}.")

    def _given(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The call's own arguments by name."""
        self.check_keywords(kwargs)
        is_flat = len(args) == len(self._free_inputs) and not _has_tree(args)
        names = self._free_inputs if is_flat else self._free_arguments
        if len(args) > len(names):
            hint = f" Bound ones ({listed(self._bound)}) go by keyword." if self._bound else ""
            raise Error(
                f"the graph takes {len(names)} positional argument(s) ({listed(names)}), "
                f"but was given {len(args)}.{hint}"
            )
        given = dict(zip(names, args, strict=False))
        if twice := given.keys() & kwargs.keys():
            raise Error(f"given both by position and by keyword: {listed(sorted(twice))}.")
        return given | dict(kwargs)

    def leaves(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """A value for each input. An argument replaces all of a bound one, never a part."""
        given = self._given(args, kwargs)
        bound = {name: value for name, value in self._bound.items() if name not in given}
        leaves = self.leaves_of(bound, given)
        if type(None) in map(type, leaves):
            missing = [name for name, leaf in zip(self.names, leaves, strict=True) if leaf is None]
            raise Error(f"no value was given for the input(s) {listed(missing)}.")
        return leaves

    def leaves_of(self, *layers: Mapping[str, Any]) -> list[Any]:
        """A value or None for each input. Each layer of arguments goes over those before it."""
        leaves: list[Any] = [None] * len(self.names)
        for arguments in layers:
            names = sorted(arguments, key=len)  # "params.fc.bias" goes over "params".
            _fill_entries(self._root, zip(names, map(arguments.get, names), strict=True), leaves)
        return leaves


@functools.lru_cache(64)
def _tree_among(names: tuple[str, ...], tree: str) -> tuple[list[str], list[bool]]:
    """The keys in `tree`, and which of the names lie in it."""
    is_in_tree = [name.startswith(f"{tree}.") for name in names]
    return [name[len(tree) + 1 :] for name in itertools.compress(names, is_in_tree)], is_in_tree


class Outputs(tuple[Any, ...]):
    """A program's outputs in order. They can also be indexed by name.

    The name of a tree gives a dict: `outputs["grad.params"]` is `{"fc.weight": ..., ...}`.
    """

    __module__ = "plait"
    names: tuple[str, ...]

    def __new__(cls, values: Iterable[Any], names: Iterable[str]) -> Self:
        outputs = super().__new__(cls, values)
        outputs.names = tuple(names)
        return outputs

    def __reduce__(self) -> tuple[Any, ...]:
        return Outputs, (tuple(self), self.names)

    def __getitem__(self, key: SupportsIndex | slice | str) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key in self.names:
            return super().__getitem__(self.names.index(key))
        keys, is_in_tree = _tree_among(self.names, key)
        tree = dict(zip(keys, itertools.compress(self, is_in_tree), strict=True))
        if not tree:
            raise KeyError(f"no output is called '{key}'. There are: {listed(self.names)}.")
        return tree


class Results:
    """How a graph's outputs become the result of a call."""

    def __init__(self, input_names: Iterable[str], output_names: Iterable[str]) -> None:
        self._names = tuple(output_names)
        # The gradient of a tree stays a tree, even if the module has just one parameter.
        self._is_bare = len(self._names) == 1 and not any(
            "." in name and self._names[0].endswith(f".{name}") for name in input_names
        )

    def of(self, leaves: Sequence[Any]) -> Any:
        return leaves[0] if self._is_bare else Outputs(leaves, self._names)
