"""Undoes what a traced call leaves behind in modules."""

from collections.abc import Iterator
from typing import Any

from torch._subclasses import FakeTensor

from plait._torch.trees import tensors_in

_ABSENT = object()


class ModuleState:
    def __init__(self) -> None:
        self._saved: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}

    def save(self, root: Any) -> None:
        if id(vars(root)) in self._saved:
            return
        for module in root.modules():
            for table in (vars(module), module._parameters, module._buffers):
                self._saved.setdefault(id(table), (table, dict(table)))

    def assignments(self) -> Iterator[tuple[str, Any, Any]]:
        """The name, old value and new value of each attribute that now holds a traced tensor."""
        for table, before in self._saved.values():
            for name in self._assigned(table, before):
                yield name, before.get(name), table[name]

    def restore(self) -> None:
        for table, before in self._saved.values():
            for name in self._assigned(table, before):
                if name in before:
                    table[name] = before[name]
                else:
                    del table[name]

    @staticmethod
    def _assigned(table: dict[str, Any], before: dict[str, Any]) -> list[str]:
        def is_traced(value: Any) -> bool:
            return any(isinstance(tensor, FakeTensor) for tensor in tensors_in(value))

        return [
            name
            for name, value in table.items()
            if value is not before.get(name, _ABSENT) and is_traced(value)
        ]
