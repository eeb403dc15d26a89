"""`requires_grad` as the function sees and sets it.

The traced tensors never require grad, or PyTorch would build a graph of its own. Each Node knows
what eager PyTorch would say of it for these examples.
"""

import sys
from dataclasses import replace
from typing import Any, NoReturn

import torch

from plait._torch.ir.nodes import (
    Node,
    Site,
    Special,
    aten,
    differentiated,
    in_order,
    is_differentiable,
    watched,
)
from plait._torch.tracing.call_sites import is_called_by_user
from plait._torch.tracing.recorder import Recorder


class _GradFn:
    """Code may compare `grad_fn` with None, and do nothing else with it."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def __getattr__(self, name: str) -> NoReturn:
        raise self._recorder.fail(f"`grad_fn.{name}` cannot be captured.")


class AutogradFlags:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.inputs_read: set[Node] = set()  # those whose flag the function read before it set it
        self.inputs_set: dict[Node, bool] = {}  # their last flags
        # Inputs whose gradient would be that of another program, and where that was decided.
        self.assumed_constant: dict[Node, Site] = {}
        self.handlers = {
            torch.Tensor.requires_grad.__get__: self.requires_grad,
            torch.Tensor.is_leaf.__get__: self._is_leaf,
            torch.Tensor.grad_fn.__get__: self._grad_fn,
            torch.Tensor.requires_grad.__set__: self.set_requires_grad,
            torch.Tensor.requires_grad_: self.set_requires_grad,
        }
        self._thawed: list[Node] = []
        # For each node that a change of the flag has made, the node that the tensor had at first.
        self.owners: dict[Node, Node] = {}
        self._last_flags: dict[Node, bool] = {}  # by owner

    def requires_grad(self, tensor: Any) -> bool:
        node = self._recorder.value_of(tensor)
        if is_called_by_user(sys._getframe(1)):
            self.note_read(node)
            if not node.requires_grad:
                self.assume_constant(node)
        return node.requires_grad

    def note_read(self, node: Node) -> None:
        if node.op is Special.INPUT and node not in self.inputs_set:
            self.inputs_read.add(node)

    def assume_constant(self, node: Node) -> None:
        for source in in_order([node], operands=differentiated):
            if source.op is Special.INPUT and source.has_gradient:
                self.assumed_constant.setdefault(source, self._recorder.site())

    def _is_leaf(self, tensor: Any) -> bool:
        node = self._recorder.value_of(tensor)
        return node.is_leaf or not self.requires_grad(tensor)

    def _grad_fn(self, tensor: Any) -> Any:
        return None if self._is_leaf(tensor) else _GradFn(self._recorder)

    def set_requires_grad(self, tensor: Any, requires_grad: bool = True) -> Any:
        variable = self._recorder.variable_of(tensor)
        old = variable.read()
        if requires_grad and not is_differentiable(tensor.dtype):
            raise self._recorder.fail("only a tensor of floats can require grad.")
        if old.requires_grad and not old.is_leaf:
            if not requires_grad:
                raise self._recorder.fail("requires_grad can be turned off only for a leaf.")
            return tensor
        if variable.input:
            self.inputs_set[variable.input] = requires_grad
        if old.requires_grad if requires_grad else not old.has_gradient:
            return tensor
        if variable.memory.depth < self._recorder.functionalizer.depth:
            raise self._recorder.fail(
                "inside grad, vmap or an autograd.Function, requires_grad cannot be changed for a "
                "tensor from outside."
            )
        site = replace(self._recorder.site(), grad_enabled=True, autocast=None)
        if not requires_grad:
            new = Node(aten.detach.default, [old], old.type, site)
        else:
            new = self._thaw(variable.input, site) if variable.input else watched(old, site)
        new.requires_grad, new.is_leaf = requires_grad, True
        owner = variable.owner = variable.input or variable.owner or new
        self._last_flags[owner] = requires_grad
        if owner is not new:
            self.owners[new] = owner
        if requires_grad and variable.input and variable.memory.version:
            new = Node(Special.KEEP_GRADIENT, [new, old], old.type, site)
            new.is_leaf = True
        variable.value = new
        return tensor

    def still_requires_grad(self, owner: Node) -> bool:
        return self._last_flags.get(owner, owner.requires_grad)

    def _thaw(self, source: Node, site: Site) -> Node:
        if not source.requires_grad:  # so its uses until now give it no gradient
            source.is_frozen = True
            self.assumed_constant.pop(source, None)
        self._thawed.append(Node(Special.THAWED, [source], source.type, site))
        return self._thawed[-1]

    def finish(self) -> None:
        """A leaf that is left frozen gets no gradient from any of its uses."""
        for source, requires_grad in self.inputs_set.items():
            source.is_frozen |= not requires_grad
        for node in self._thawed:
            node.has_gradient &= self.inputs_set[node.args[0]]
        for source, site in self.assumed_constant.items():
            source.assumed_constant_at = site
