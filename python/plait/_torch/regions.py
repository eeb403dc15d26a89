"""Captures torch.func.grad, torch.func.vmap and autograd.Functions as calls, not as their ops.

Plait's own transforms then stand for the first two, and a custom_vjp for the last.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any
from unittest import mock

import torch
from torch._functorch import apis, eager_transforms
from torch._functorch import vmap as torch_vmap
from torch.autograd.function import FunctionCtx, _is_setup_context_defined, _SingleLevelFunction
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import CheckpointFunction, _NoopSaveInputs

from plait._torch.nodes import Node, Region, Type
from plait._torch.recorder import Recorder
from plait._torch.trees import tensors_in, with_tensors

_ARGUMENT = "an argument of the function under grad or vmap.\nWrite into a clone."


@dataclass(eq=False, repr=False)
class Grad(Region):
    """Gives the results, then the gradient of the first by each input."""


@dataclass(eq=False, repr=False)
class Vmap(Region):
    """Its inputs and results are mapped along axis 0."""

    size: int = 0
    randomness: str = "error"
    chunk_size: int | None = None


@dataclass(eq=False, repr=False)
class CustomFunction(Region):
    saved_results: list[Node] = field(default_factory=list)  # the results, as `backward` sees them
    cotangents: list[Node] = field(default_factory=list)
    gradients: list[Node | None] = field(default_factory=list)

    def roots(self) -> list[Node]:
        return [*self.results, *filter(None, self.gradients)]


class _Context(FunctionCtx):  # type: ignore[misc]
    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.to_save: tuple[Any, ...] = ()
        self.dirty_tensors: tuple[Any, ...] = ()
        self.non_differentiable: tuple[Any, ...] = ()
        self.saved_tensors: tuple[Any, ...] = ()


def _is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


def _is_among(tensor: Any, tensors: Any) -> bool:
    return any(tensor is other for other in tensors)


def _with_shape(like: Type, shape: tuple[int, ...]) -> Type:
    return Type(shape, like.dtype, like.device)


class Regions:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """PyTorch has no hook for these, so their implementations are replaced for a while."""

        def diverted(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *a, **k: (ours if self._recorder.is_recording() else theirs)(*a, **k)

        def native_apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
            base: Any = super(_SingleLevelFunction, cls)
            return base.apply(*args, **kwargs)

        vmap = diverted(self._vmap, apis.vmap_impl)
        grad = diverted(self._grad_and_value, eager_transforms.grad_and_value_impl)
        # On the base class, since `Function.apply` is often bound long before a capture.
        apply: Any = classmethod(diverted(self._apply, native_apply))
        with (
            mock.patch.object(torch, "from_numpy", diverted(torch.as_tensor, torch.from_numpy)),
            mock.patch.object(apis, "vmap_impl", vmap),
            mock.patch.object(eager_transforms, "grad_and_value_impl", grad),
            mock.patch.object(_SingleLevelFunction, "apply", apply),
        ):
            yield

    def _inputs(self, types: list[Type], fixed: str) -> tuple[list[Node], list[Any]]:
        made = [self._recorder.new_input(type, fixed) for type in types]
        return [node for node, _ in made], [tensor for _, tensor in made]

    def _values(self, tensors: list[Any]) -> list[Node]:
        return [self._recorder.value_of(tensor) for tensor in tensors]

    def _call(self, region: Region, operands: list[Node], types: list[Type]) -> list[Any]:
        # The ops inside have their own modes and scopes.
        site = replace(self._recorder.site(), autocast=None, scope="")
        node = Node(region, operands, types, site)
        return [self._recorder.tensor_for(node.item(i)) for i in range(len(types))]

    def _grad_and_value(self, fn: Any, argnums: Any, has_aux: bool, args: Any, kwargs: Any) -> Any:
        chosen = eager_transforms._slice_argnums(args, argnums, as_tuple=False)
        operands = self._values(tensors_in(chosen))
        region = Grad()
        with self._recorder.region(), torch.enable_grad():
            region.inputs, inputs = self._inputs([x.type for x in operands], _ARGUMENT)
            trees = with_tensors(chosen, inputs)
            args = list(args)
            by_position = (
                {argnums: trees} if isinstance(argnums, int) else zip(argnums, trees, strict=True)
            )
            for position, tree in dict(by_position).items():
                args[position] = tree
            result = fn(*args, **kwargs)
            if has_aux and not (isinstance(result, tuple) and len(result) == 2):
                raise self._recorder.fail("with has_aux, the function must return (loss, aux).")
            loss = result[0] if has_aux else result
            if not _is_tensor(loss) or loss.dim() != 0:
                raise self._recorder.fail("the function under grad must return a scalar tensor.")
            region.results = self._values(tensors_in(result))
        outputs = self._call(region, operands, [x.type for x in (*region.results, *operands)])
        count = len(region.results)
        return with_tensors(chosen, outputs[count:]), with_tensors(result, outputs[:count])

    def _vmap(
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
        size, axes, leaves, layout = torch_vmap._process_batched_inputs(in_dims, args, fn)
        mapped = [position for position, axis in enumerate(axes) if axis is not None]
        operands = self._values([leaves[i].movedim(axes[i], 0) for i in mapped])
        region = Vmap(size=size, randomness=randomness, chunk_size=chunk_size)
        with self._recorder.region():
            types = [_with_shape(x.type, x.type.shape[1:]) for x in operands]
            region.inputs, examples = self._inputs(types, _ARGUMENT)
            for position, example in zip(mapped, examples, strict=True):
                leaves[position] = example
            result = fn(*pytree.tree_unflatten(leaves, layout), **kwargs)
            results, layout = pytree.tree_flatten(result)
            if _is_tensor(result) and isinstance(out_dims, tuple) and len(out_dims) == 1:
                out_dims = out_dims[0]
            out_axes = pytree._broadcast_to_and_flatten(out_dims, layout)
            if out_axes is None or None in out_axes or not all(map(_is_tensor, results)):
                raise self._recorder.fail(
                    "the function under vmap must return tensors, each with an axis in out_dims."
                )
            region.results = self._values(results)
        types = [_with_shape(x.type, (size, *x.type.shape)) for x in region.results]
        batches = zip(self._call(region, operands, types), out_axes, strict=True)
        return pytree.tree_unflatten([batch.movedim(0, axis) for batch, axis in batches], layout)

    def _apply(self, function: Any, *args: Any) -> Any:
        if function is CheckpointFunction:  # its backward only computes the forward again
            return args[0](*args[2:])
        if function is _NoopSaveInputs:  # the other kind of checkpoint
            return function.forward(*args)
        tensors = [argument for argument in args if _is_tensor(argument)]
        operands = self._values(tensors)
        context = _Context(tuple(_is_tensor(x) and x.is_floating_point() for x in args))
        if not torch.is_grad_enabled() or not any(x.has_gradient for x in operands):
            return self._forward(function, context, args)

        region = CustomFunction()
        with self._recorder.region():
            region.inputs, inputs = self._inputs([x.type for x in operands], "")
            given = iter(inputs)
            result = self._forward(
                function, context, [next(given) if _is_tensor(x) else x for x in args]
            )
            results = result if isinstance(result, tuple) else (result,)
            returned = [x for x in results if _is_tensor(x)]
            region.results = self._values(returned)
            for tensor in inputs:
                is_written = self._recorder.variable_of(tensor).memory.version > 0
                if is_written and not _is_among(tensor, context.dirty_tensors):
                    raise self._recorder.fail(
                        f"{function.__name__}.forward writes into an argument without mark_dirty."
                    )
            with self._recorder.region():
                self._backward(function, context, region, args, inputs, results)

        outputs = iter(self._call(region, operands, [x.type for x in region.results]))

        def as_returned(item: Any) -> Any:
            if not _is_tensor(item):
                return item
            output = next(outputs)
            if _is_among(item, context.dirty_tensors):
                output = next(x for x, y in zip(tensors, inputs, strict=True) if y is item).copy_(
                    output
                )
            return output.detach() if _is_among(item, context.non_differentiable) else output

        finished = tuple(map(as_returned, results))
        return finished if isinstance(result, tuple) else finished[0]

    @staticmethod
    def _forward(function: Any, context: _Context, args: Any) -> Any:
        context._forward_cls = function
        with torch.no_grad():
            if not _is_setup_context_defined(function.setup_context):
                return function.forward(context, *args)
            result = function.forward(*args)
            function.setup_context(context, tuple(args), result)
            return result

    def _backward(
        self,
        function: Any,
        context: _Context,
        region: CustomFunction,
        args: Any,
        inputs: list[Any],
        results: Any,
    ) -> None:
        types = [x.type for x in region.results]
        region.saved_results, saved = self._inputs(types, "a saved tensor.")
        region.cotangents, cotangents = self._inputs(types, "")
        # A second derivative goes through a saved result by the custom rule again.
        as_saved = {
            id(result): tensor
            for result, tensor in zip(filter(_is_tensor, results), saved, strict=True)
            if not _is_among(result, inputs) or _is_among(result, context.dirty_tensors)
        }
        context.saved_tensors = tuple(as_saved.get(id(x), x) for x in context.to_save)
        given = iter(cotangents)
        has_vjp = function.vjp is not torch.autograd.Function.vjp
        with contextlib.ExitStack() as modes:
            for device in ("cpu", "cuda"):
                if torch.is_autocast_enabled(device):
                    modes.enter_context(torch.autocast(device, enabled=False))
            gradients = (function.vjp if has_vjp else function.backward)(
                context, *(next(given) if _is_tensor(x) else None for x in results)
            )
        gradients = gradients if isinstance(gradients, tuple | list) else (gradients,)
        if len(gradients) < len(args):
            raise self._recorder.fail(
                f"{function.__name__}.backward returns {len(gradients)} gradient(s) for "
                f"{len(args)} arguments."
            )
        region.gradients = [
            None if gradient is None else self._recorder.value_of(gradient.sum_to_size(x.shape))
            for x, gradient in zip(args, gradients, strict=False)
            if _is_tensor(x)
        ]
