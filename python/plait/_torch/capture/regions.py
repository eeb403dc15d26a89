"""Captures torch.func.grad and torch.func.vmap as calls, for Plait's own transforms."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from plait._torch import internals
from plait._torch.ir.nodes import Node, Region, Type, size_of
from plait._torch.ir.sizes import Size
from plait._torch.ir.trees import tensors_in, with_tensors
from plait._torch.tracing.recorder import Check, Recorder

_ARGUMENT = "an argument of the function under grad or vmap.\nWrite into a clone."


@dataclass(eq=False, repr=False)
class Grad(Region):
    """Gives the results, then the gradient of the first by each input."""


@dataclass(eq=False, repr=False)
class Vmap(Region):
    """Its inputs and results are mapped along axis 0."""

    size: Size = 0
    randomness: str = "error"
    chunk_size: int | None = None


def _is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


def with_shape(like: Type, shape: tuple[Size, ...]) -> Type:
    return Type(shape, like.dtype, like.device)


def with_arguments(args: Any, argnums: Any, trees: Any) -> list[Any]:
    """`args` with others in the places that `argnums` names."""
    replaced = list(args)
    pairs = [(argnums, trees)] if isinstance(argnums, int) else zip(argnums, trees, strict=True)
    for position, tree in pairs:
        replaced[position] = tree
    return replaced


def new_inputs(recorder: Recorder, types: list[Type], fixed: str) -> tuple[list[Node], list[Any]]:
    made = [recorder.new_input(type, fixed) for type in types]
    return [node for node, _ in made], [tensor for _, tensor in made]


def call_region(
    recorder: Recorder,
    region: Region,
    operands: list[Node],
    types: list[Type],
    *,
    stays_a_node: bool = False,
) -> list[Any]:
    # The ops inside have their own modes, and their own scopes once they are put in line.
    site = replace(recorder.site(), autocast=None)
    site = site if stays_a_node else replace(site, scope="")
    node = Node(region, operands, types, site)
    node.requires_grad = site.grad_enabled and any(x.requires_grad for x in node.operands())
    for captured in region.captured():  # which the body may return as it is
        captured.is_read = True
    return [recorder.tensor_for(node.item(i)) for i in range(len(types))]


class Transforms:
    """An assertion's condition is one more result of the body, and is checked outside."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def _values(self, tensors: list[Any]) -> list[Node]:
        return [self._recorder.value_of(tensor) for tensor in tensors]

    def _check_outside(self, checks: list[Check], conditions: list[Any]) -> None:
        for check, condition in zip(
            checks, self._values([x.all() for x in conditions]), strict=True
        ):
            self._recorder.checks.append(replace(check, condition=condition))

    def grad_and_value(self, fn: Any, argnums: Any, has_aux: bool, args: Any, kwargs: Any) -> Any:
        chosen = internals.chosen_arguments(args, argnums)
        operands = self._values(tensors_in(chosen))
        region = Grad()
        with self._recorder.region() as checks, torch.enable_grad():
            types = [x.type for x in operands]
            region.inputs, inputs = new_inputs(self._recorder, types, _ARGUMENT)
            for node in region.inputs:
                node.requires_grad = True
            result = fn(*with_arguments(args, argnums, with_tensors(chosen, inputs)), **kwargs)
            if has_aux and not (isinstance(result, tuple) and len(result) == 2):
                raise self._recorder.fail("with has_aux, the function must return (loss, aux).")
            loss = result[0] if has_aux else result
            if not _is_tensor(loss) or loss.dim() != 0:
                raise self._recorder.fail("the function under grad must return a scalar tensor.")
            region.results = self._values(tensors_in(result))
        count = len(region.results)
        region.results += [check.condition for check in checks]
        types = [x.type for x in (*region.results, *operands)]
        outputs = call_region(self._recorder, region, operands, types)
        self._check_outside(checks, outputs[count : len(region.results)])
        for output, inner in zip(self._values(outputs), region.results, strict=False):
            output.hides_readers = inner.is_read
        gradients = outputs[len(region.results) :]
        return with_tensors(chosen, gradients), with_tensors(result, outputs[:count])

    def vmap(
        self,
        fn: Any,
        in_dims: Any,
        out_dims: Any,
        randomness: str,
        chunk_size: Any,
        /,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        size, axes, leaves, layout = internals.mapped_arguments(in_dims, args, fn)
        size = size_of(size)
        mapped = [position for position, axis in enumerate(axes) if axis is not None]
        operands = self._values([leaves[i].movedim(axes[i], 0) for i in mapped])
        region = Vmap(size=size, randomness=randomness, chunk_size=chunk_size)
        with self._recorder.region() as checks:
            types = [with_shape(x.type, x.type.shape[1:]) for x in operands]
            region.inputs, examples = new_inputs(self._recorder, types, _ARGUMENT)
            for node, operand in zip(region.inputs, operands, strict=True):
                node.requires_grad = operand.requires_grad
            for position, example in zip(mapped, examples, strict=True):
                leaves[position] = example
            result = fn(*internals.unflatten(leaves, layout), **kwargs)
            results, layout = internals.flatten(result)
            if _is_tensor(result) and isinstance(out_dims, tuple) and len(out_dims) == 1:
                out_dims = out_dims[0]
            out_axes = internals.broadcast_and_flatten(out_dims, layout)
            if out_axes is None or None in out_axes or not all(map(_is_tensor, results)):
                raise self._recorder.fail(
                    "the function under vmap must return tensors, each with an axis in out_dims."
                )
            region.results = self._values(results) + [check.condition for check in checks]
        types = [with_shape(x.type, (size, *x.type.shape)) for x in region.results]
        outputs = call_region(self._recorder, region, operands, types)
        self._check_outside(checks, outputs[len(results) :])
        batches = zip(outputs, out_axes, strict=False)
        return internals.unflatten([batch.movedim(0, axis) for batch, axis in batches], layout)
