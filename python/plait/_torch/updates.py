"""After a call on a module: writes what the function wrote into its buffers and parameters."""

import collections
import functools
from collections.abc import Container, Mapping
from typing import Any

import torch

from plait._arrays import TensorType
from plait._error import Error
from plait._torch import internals
from plait._trees import listed


class Updates:
    """Those of one call. It is made before the run, so that a refusal changes nothing."""

    def __init__(
        self,
        types: Mapping[str, TensorType],
        inputs: Mapping[str, Any],
        of_modules: Mapping[str, Any],
    ) -> None:
        """`types` has that of the output "updated.<name>" for each input that has one.

        `of_modules` has what the call's modules hold for the inputs.
        """
        self._targets = {name: x for name in types if (x := inputs[name]) is of_modules[name]}
        if batched := [name for name, x in self._targets.items() if x.shape != types[name].shape]:
            raise Error(
                f"each example gives the module another {listed(batched)}.\nIf it is a batch norm, "
                "call eval() before the import. To leave the module alone, pass its state_dict()."
            )

    def apply(
        self, outputs: Mapping[str, Any], modules: Mapping[str, Any], assigned: Container[str]
    ) -> None:
        # One kernel makes all copies of a type, where a ResNet would launch 159.
        copies = collections.defaultdict(list)
        for name, old in self._targets.items():
            new = outputs[f"updated.{name}"]
            if name in assigned and not isinstance(old, torch.nn.Parameter):
                setattr(*_place_of(name, modules), new.to(old.device, old.dtype, copy=True))
            else:
                copies[old.dtype].append((old, new))
        with torch.no_grad():
            for pairs in copies.values():
                internals.copy_each(*zip(*pairs, strict=True))


def _place_of(name: str, modules: Mapping[str, Any]) -> tuple[Any, str]:
    """The module that holds the input `name`, and its key there."""
    tree = max((tree for tree in modules if name.startswith(f"{tree}.")), key=len)
    *path, key = name.removeprefix(f"{tree}.").split(".")
    return functools.reduce(getattr, path, modules[tree]), key
