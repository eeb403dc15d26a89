"""Captures torch.autograd.grad, `backward` and `.grad`, for Plait's reverse mode."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from plait._error import Error
from plait._torch.capture.hooks import before_hook
from plait._torch.capture.regions import Transforms, call_region
from plait._torch.ir.nodes import Node, Site, Special, aten, in_order
from plait._torch.ir.slices import Pullback, body_of, tracked
from plait._torch.tracing.autograd_flags import AutogradFlags
from plait._torch.tracing.recorder import Recorder

_NO_FLAG = "does not require grad.\nCall requires_grad_(), or import with examples that require it."


def _as_list(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)


def _as_autograd_knows(node: Node) -> Node:
    """The node from before the steps that leave a tensor the same to PyTorch's autograd."""
    while True:
        if node.op is Special.KEEP_GRADIENT and node.args[0].requires_grad:
            node = node.args[0]
        elif node.site.names_type and node.requires_grad and node.type == node.args[0].type:
            node = node.args[0]
            node = node.args[0] if node.op == aten.alias.default else node  # the interceptor's
        elif unhooked := before_hook(node):
            node = unhooked
        else:
            return node


def as_variable(data: Any, requires_grad: bool = False) -> Any:
    """torch.autograd.Variable, which older gradient penalties use."""
    return data.detach().requires_grad_(requires_grad)


def pull_back(
    recorder: Recorder, pullback: Pullback, cotangents: Sequence[tuple[Node, Any]]
) -> list[Any]:
    """A tensor for each of its inputs. `cotangents` has one for each output that was connected."""
    if not pullback.inputs:
        return []
    given = [recorder.value_of(x) for output, x in cotangents if output in pullback.results]
    types = [node.type for node in pullback.inputs]
    return call_region(recorder, pullback, [*pullback.inputs, *given], types)


class Autograd:
    """Each `.grad` starts as None and ends with the call, since a graph has no such state."""

    def __init__(
        self, recorder: Recorder, flags: AutogradFlags, check_hooks: Callable[[], None]
    ) -> None:
        self._recorder, self._flags, self._check_hooks = recorder, flags, check_hooks
        self._grads: dict[Any, Any] = {}  # by `_owner`
        self._retained: list[Any] = []
        self._first_read: Site | None = None
        self._unread_backward: Site | None = None
        self._has_run_backward = False
        self.handlers = {
            torch.autograd.grad: self._grad,
            torch.autograd.backward: self._backward,
            torch.Tensor.backward: self._backward_of_tensor,
            torch.Tensor.retain_grad: self._retain_grad,
            torch.Tensor.grad.__get__: self._get_grad,
            torch.Tensor.grad.__set__: self._set_grad,
        }

    def finish(self) -> None:
        if self._unread_backward:
            raise Error(
                f"{self._unread_backward}: from_torch: the function reads no `.grad` after this "
                "backward(), and a graph leaves none behind.\nReturn the gradients, or leave "
                "backward() out and differentiate the graph."
            )
        if self._first_read and not self._has_run_backward:
            raise Error(
                f"{self._first_read}: from_torch: the function uses `.grad` without a backward(), "
                "and a graph neither takes nor leaves one.\nPass the gradient as an argument."
            )

    def _node(self, tensor: Any) -> Node:
        if not isinstance(tensor, torch.Tensor):
            raise self._recorder.fail(f"a {type(tensor).__name__} cannot be differentiated by.")
        return _as_autograd_knows(self._recorder.value_of(tensor))

    def _owner(self, tensor: Any) -> Any:
        """What stands for a tensor, whatever becomes of its flag and its values."""
        node = self._node(tensor)
        return self._flags.owners.get(node, node)

    def _gradients(
        self, outputs: list[Any], owners: list[Any], cotangents: Any, is_batched: bool = False
    ) -> list[Any]:
        """A tensor for each owner, or None if no output depends on it."""
        recorder = self._recorder
        self._check_hooks()
        nodes = [recorder.value_of(x) for x in outputs]
        cotangents = self._cotangents(outputs, cotangents, is_batched)
        # A leaf has another node each time that its flag is turned on.
        versions = [
            [owner, *(x for x, its in self._flags.owners.items() if its is owner)]
            for owner in owners
        ]
        pullback = Pullback()
        pullback.connect(nodes, (node for each in versions for node in each))
        self._check_is_in_sight(nodes, owners)

        def pull(*given: Any) -> list[Any]:
            return pull_back(recorder, pullback, list(zip(nodes, given, strict=True)))

        if is_batched and pullback.inputs:
            tensors = Transforms(recorder).vmap(pull, 0, 0, "error", None, *cotangents)
        else:
            tensors = pull(*cotangents)
        found = dict(zip(pullback.inputs, tensors, strict=True))
        terms = ([found[node] for node in each if node in found] for each in versions)
        return [functools.reduce(torch.add, each) if each else None for each in terms]

    def _cotangents(self, outputs: list[Any], given: Any, is_batched: bool) -> list[Any]:
        fail = self._recorder.fail
        given = [None] * len(outputs) if given is None else _as_list(given)
        if len(given) != len(outputs):
            raise fail(f"{len(outputs)} output(s) have {len(given)} gradient(s).")
        cotangents = []
        for position, (output, x) in enumerate(zip(outputs, given, strict=True)):
            if not self._node(output).requires_grad:
                raise fail(f"output {position} {_NO_FLAG}")
            if x is None and (is_batched or output.numel() != 1):
                raise fail(f"output {position} is no scalar, so it needs a gradient to start from.")
            if x is not None and x.shape[is_batched:] != output.shape:
                raise fail(
                    f"output {position} has the shape {list(output.shape)}, but its gradient has "
                    f"{list(x.shape[is_batched:])}."
                )
            cotangents.append(torch.ones_like(output) if x is None else x.to(output.dtype))
        return cotangents

    def _check_is_in_sight(self, outputs: list[Node], by: list[Node]) -> None:
        """A path that passes through the wall of a region would be lost."""
        recorder = self._recorder
        reached = in_order(outputs, operands=tracked)
        inner = in_order((x for node in reached for x in body_of(node)), operands=body_of)
        if not set(by).isdisjoint(inner) or any(node.hides_readers for node in by):
            raise recorder.fail(
                "this differentiates by a tensor from the middle of a checkpoint, or of an "
                "earlier derivative that the output depends on."
            )
        for node in reached:
            region = recorder.region_of_input.get(node)
            if region is not None and any(x.serial_number < region for x in by):
                raise recorder.fail(
                    "inside grad, vmap, scan or an autograd.Function, this differentiates by a "
                    "tensor from outside.\nUse torch.func."
                )

    def _grad(
        self,
        outputs: Any,
        inputs: Any,
        grad_outputs: Any = None,
        *,
        create_graph: bool = False,
        allow_unused: bool = False,
        is_grads_batched: bool = False,
        materialize_grads: bool = False,
        **options: Any,
    ) -> tuple[Any, ...]:
        self._check_options(options, has_inputs=True)
        for position, x in enumerate(inputs):
            if not self._node(x).requires_grad:
                raise self._recorder.fail(f"input {position} of autograd.grad {_NO_FLAG}")
            # PyTorch runs the hook first only if no other input needs the tensor's gradient.
            if len(inputs) > 1 and before_hook(self._recorder.value_of(x)):
                raise self._recorder.fail("an input of autograd.grad with a hook must be alone.")
        with torch.set_grad_enabled(create_graph):
            owners = list(map(self._owner, inputs))
            found = self._gradients(list(outputs), owners, grad_outputs, is_grads_batched)
        for position, x in enumerate(inputs):
            if found[position] is None and materialize_grads:
                found[position] = self._flags.set_requires_grad(torch.zeros_like(x), create_graph)
            elif found[position] is None and not allow_unused:
                raise self._recorder.fail(
                    f"no output depends on input {position} of autograd.grad.\n"
                    "Pass allow_unused=True if that is meant."
                )
        return tuple(found)

    def _check_options(self, options: dict[str, Any], has_inputs: bool) -> None:
        if has_inputs and self._retained:  # PyTorch fills those that it happens to pass.
            raise self._recorder.fail("after retain_grad(), only a plain backward() is captured.")
        for name in options.keys() - {"retain_graph", "only_inputs"}:
            if options[name]:
                raise self._recorder.fail(f"autograd's option {name} cannot be captured.")

    def _backward_of_tensor(self, tensor: Any, gradient: Any = None, **options: Any) -> None:
        self._backward([tensor], [gradient], **options)

    def _backward(
        self,
        tensors: Any,
        grad_tensors: Any = None,
        *,
        create_graph: bool = False,
        inputs: Any = None,
        **options: Any,
    ) -> None:
        recorder = self._recorder
        self._check_options(options, has_inputs=inputs is not None)
        self._check_is_outside_regions("backward()")
        if inputs is None:
            reached = in_order(map(recorder.value_of, tensors), operands=tracked)
            leaves = [self._flags.owners.get(x, x) for x in reached if not tracked(x)]
            owners = [x for x in leaves if self._flags.still_requires_grad(x)]
            owners += map(self._owner, self._retained)
        else:
            chosen = inputs.values() if isinstance(inputs, dict) else _as_list(inputs)
            owners = list(map(self._owner, chosen))
        owners = list(dict.fromkeys(owners))
        with torch.set_grad_enabled(create_graph):
            found = self._gradients(list(tensors), owners, grad_tensors)
            for owner, term in zip(owners, found, strict=True):
                if term is not None:
                    self._accumulate(owner, term, create_graph)
        self._has_run_backward, self._unread_backward = True, recorder.site()

    def _accumulate(self, owner: Node, term: Any, create_graph: bool) -> None:
        total = self._grad_of(owner)
        if total is None:
            self._grads[owner] = term
        elif create_graph or not owner.is_leaf:
            self._grads[owner] = total + term
        else:
            total.add_(term)

    def _grad_of(self, owner: Node) -> Any:
        if owner not in self._grads and owner.had_grad:
            site = Site(*self._recorder.call_sites.current(), grad_enabled=False)
            earlier = Node(Special.EARLIER_GRAD, [owner], owner.type, site)
            self._grads[owner] = self._recorder.tensor_for(earlier)
        return self._grads.get(owner)

    def _retain_grad(self, tensor: Any) -> None:
        self._check_is_outside_regions("retain_grad()")
        if not self._node(tensor).requires_grad:
            raise self._recorder.fail(f"the tensor of retain_grad() {_NO_FLAG}")
        self._retained.append(tensor)

    def _get_grad(self, tensor: Any) -> Any:
        self._first_read, self._unread_backward = self._first_read or self._recorder.site(), None
        owner = self._owner(tensor)
        self._flags.note_read(owner)  # The flag decides whether there is a gradient.
        return self._grad_of(owner)

    def _set_grad(self, tensor: Any, gradient: Any) -> None:
        self._check_is_outside_regions("setting `.grad`")
        self._first_read = self._first_read or self._recorder.site()
        self._grads[self._owner(tensor)] = gradient

    def _check_is_outside_regions(self, what: str) -> None:
        if self._recorder.functionalizer.depth:
            raise self._recorder.fail(
                f"{what} cannot be captured inside a transform, a branch, a loop or an "
                "autograd.Function.\nUse torch.autograd.grad."
            )
