"""Captures torch.func.vjp and jvp, on which PyTorch builds its Jacobians and Hessians."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from plait._torch import internals
from plait._torch.capture.autograd import pull_back
from plait._torch.capture.functions import CustomFunction
from plait._torch.capture.hooks import before_hook
from plait._torch.capture.regions import call_region, with_arguments
from plait._torch.ir.nodes import (
    Node,
    aten,
    in_order,
    is_differentiable,
    next_serial_number,
    watched,
)
from plait._torch.ir.slices import Pullback, Pushforward, body_of, since, tracked
from plait._torch.tracing.recorder import Recorder


class _Run:
    """A call of a function in line, on arguments that require grad only as far as it can see."""

    def __init__(self, recorder: Recorder, fn: Any, args: Any, argnums: Any, has_aux: bool) -> None:
        self._recorder = recorder
        argnums = tuple(range(len(args))) if argnums is None else argnums
        primals, self.layout = internals.flatten(internals.chosen_arguments(args, argnums))
        self.primals = self._checked(primals, "arguments")
        operands = [recorder.value_of(x) for x in primals]
        self._start = next_serial_number()
        self.inputs = [watched(x, recorder.site()) for x in operands]
        fixed = "an argument of the function under vjp or jvp.\nWrite into a clone."
        trees = internals.unflatten(
            [recorder.tensor_for(x, fixed) for x in self.inputs], self.layout
        )
        with torch.enable_grad():
            result = fn(*with_arguments(args, argnums, trees))
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise recorder.fail("with has_aux, the function must return (output, aux).")
        self.result = result[0] if has_aux else result
        self.aux: tuple[Any, ...] = result[1:] if has_aux else ()
        results, self.result_layout = internals.flatten(self.result)
        self.results = self._checked(results, "results", may_be_integers=True)
        self.outputs = [recorder.value_of(x) for x in results]

    def _checked(self, leaves: list[Any], what: str, may_be_integers: bool = False) -> list[Any]:
        for x in leaves:
            if not (
                isinstance(x, torch.Tensor) and (may_be_integers or is_differentiable(x.dtype))
            ):
                raise self._recorder.fail(
                    f"the {what} of a function that is differentiated must be tensors of floats."
                )
        return leaves

    def directions(self, tree: Any, layout: Any, like: list[Any], what: str) -> list[Any]:
        leaves, given_layout = internals.flatten(tree)
        if given_layout != layout or any(
            x.shape != y.shape for x, y in zip(leaves, like, strict=True)
        ):
            raise self._recorder.fail(f"the {what} must have the same structure and shapes.")
        return [x.to(y.dtype) for x, y in zip(leaves, like, strict=True)]

    def outside(self, tree: Any) -> Any:
        """With the flags that its tensors have for the caller."""
        return internals.map_only(torch.Tensor, self._outside, tree)

    def _outside(self, tensor: Any) -> Any:
        inner = self._recorder.value_of(tensor)
        site = replace(self._recorder.site(), autocast=None)
        node = Node(aten.alias.default, [inner], inner.type, site)
        operands = since(self._start, tracked)
        ends = (x for x in in_order([inner], operands=operands) if not operands(x))
        node.requires_grad &= any(x not in self.inputs for x in ends)
        is_same = site.grad_enabled and node.requires_grad == inner.requires_grad
        return tensor if is_same else self._recorder.tensor_for(node)

    def check_forward_mode(self) -> None:
        """PyTorch's tangents pass through `no_grad` and by hooks, and Plait's would not."""

        def operands(node: Node) -> list[Node]:
            return node.operands() + ([] if isinstance(node.op, CustomFunction) else body_of(node))

        for node in in_order(self.outputs, operands=since(self._start, operands)):
            is_hidden = not node.site.grad_enabled and node.op != aten.detach.default
            is_cut = is_hidden and any(x.requires_grad for x in node.operands())
            is_new = node.serial_number > self._start
            if is_new and node.reads_gradient and (is_cut or before_hook(node)):
                raise self._recorder.fail(
                    f"forward mode cannot be captured through no_grad or a hook, as at {node.site}."
                    "\nUse detach()."
                )


class Jacobians:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def vjp(self, fn: Any, *args: Any, argnums: Any = None, has_aux: bool = False) -> Any:
        run = _Run(self._recorder, fn, args, argnums, has_aux)
        pullback = Pullback()
        pullback.connect(run.outputs, run.inputs)

        def pull(cotangents: Any, retain_graph: bool = True, create_graph: Any = None) -> Any:
            has_grad = torch.is_grad_enabled() if create_graph is None else create_graph
            with torch.set_grad_enabled(has_grad):
                given = run.directions(
                    cotangents, run.result_layout, run.results, "results and their cotangents"
                )
                pairs = list(zip(run.outputs, given, strict=True))
                found = pull_back(self._recorder, pullback, pairs)
                gradients = _or_zeros(run.inputs, run.primals, pullback.inputs, found)
                return run.outside(internals.unflatten(gradients, run.layout))

        return run.outside(run.result), pull, *run.outside(run.aux)

    def jvp(
        self,
        fn: Any,
        args: Any,
        tangents: Any,
        argnums: Any,
        *,
        strict: bool = False,
        has_aux: bool,
    ) -> Any:
        if not isinstance(args, tuple):
            raise self._recorder.fail("the primals of jvp must be a tuple.")
        argnums = (argnums,) if isinstance(argnums, int) else argnums
        run = _Run(self._recorder, fn, args, argnums, has_aux)
        return run.outside(run.result), self._push(run, strict)(*tangents), *run.outside(run.aux)

    def linearize(self, fn: Any, *args: Any) -> Any:
        run = _Run(self._recorder, fn, args, None, False)
        return run.outside(run.result), self._push(run, False)

    def _push(self, run: _Run, strict: bool) -> Callable[..., Any]:
        recorder, pushforward = self._recorder, Pushforward()
        run.check_forward_mode()
        pushforward.connect(run.outputs, run.inputs)
        if strict and len(pushforward.results) < len(run.outputs):
            raise recorder.fail("with strict=True, each result must depend on the primals.")

        def push(*tangents: Any) -> Any:
            given = run.directions(tangents, run.layout, run.primals, "primals and their tangents")
            by_input = dict(zip(run.inputs, map(recorder.value_of, given), strict=True))
            operands = [*pushforward.inputs, *(by_input[x] for x in pushforward.inputs)]
            types = [x.type for x in pushforward.results]
            found = call_region(recorder, pushforward, operands, types)
            results = _or_zeros(run.outputs, run.results, pushforward.results, found)
            return run.outside(internals.unflatten(results, run.result_layout))

        return push


def _or_zeros(
    nodes: list[Node], tensors: list[Any], connected: list[Node], derivatives: list[Any]
) -> list[Any]:
    found = dict(zip(connected, derivatives, strict=True))
    pairs = zip(nodes, tensors, strict=True)
    return [found[node] if node in found else torch.zeros_like(x) for node, x in pairs]


def basis_in_chunks(tensors: Any, sizes: Any, chunk_size: int | None = None) -> Iterator[Any]:
    """The rows of an identity matrix, split and shaped as `tensors`. The sizes may have names."""
    total = sum(sizes)
    for first in range(0, max(total, 1), chunk_size) if chunk_size else [0]:
        last = min(first + chunk_size, total) if chunk_size else total
        parts, offset = [], 0
        for x, size in zip(tensors, sizes, strict=True):
            rows = torch.arange(first, last, device=x.device)
            ones = rows[:, None] == torch.arange(offset, offset + size, device=x.device)
            parts.append(ones.to(x.dtype).view(last - first, *x.shape))
            offset += size
        yield tuple(parts)


def prepared_inputs(inputs: Any, create_graph: bool, need_graph: bool) -> tuple[Any, ...]:
    """For torch.autograd.functional, which would detach what does not require grad as yet."""
    fresh = (x.view_as(x) if create_graph else x.detach() for x in inputs)
    return tuple(x.requires_grad_() if need_graph else x for x in fresh)


def forward_jacobian(fn: Any, inputs: Any, strict: bool = False, vectorize: bool = False) -> Any:
    """Likewise. It would use dual tensors."""
    if isinstance(inputs, tuple):
        return torch.func.jacfwd(fn, tuple(range(len(inputs))))(*inputs)
    return torch.func.jacfwd(fn)(inputs)
