"""Records the calls that regions.py captured, with Plait's own transforms."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from plait import _core
from plait._core import Tensor, ops
from plait._torch.converters.registry import Unsupported, as_type
from plait._torch.nodes import Node, Region
from plait._torch.regions import CustomFunction, Grad, Vmap

if TYPE_CHECKING:
    from plait._torch.builder import Builder


def call(builder: "Builder", region: Region, operands: list[Tensor]) -> list[Tensor]:
    captured = region.captured()
    outer = {node: builder.value_of(node) for node in captured}
    if isinstance(region, CustomFunction):
        return _custom_function(builder, region, operands, outer)
    inputs = _named("argument", region.inputs) | _named("captured", captured)
    body = builder.graph_of(inputs, _named("result", region.results))
    values = [*operands, *outer.values()]
    key_names = [name for name, _, _ in body.inputs() if name not in inputs]
    if isinstance(region, Grad):
        keys = [builder.new_key() for _ in key_names]
        return _core.replay(body.grad(["argument"], with_value=True), values + keys)

    assert isinstance(region, Vmap)
    axes = {"argument": 0}
    if key_names:
        if region.randomness == "error":
            raise Unsupported(
                'it draws random numbers, so it needs randomness="different" or "same"'
            )
        values.append(builder.new_key())
        if region.randomness == "different":
            values[-1], axes[key_names[0]] = ops.random_split(values[-1], region.size), 0
    return _core.replay(body.vmap(region.size, axes, {}, region.chunk_size), values)


def _named(tree: str, nodes: list[Node]) -> dict[str, Node]:
    return {f"{tree}.{position}": node for position, node in enumerate(nodes)}


def _custom_function(
    builder: "Builder", region: CustomFunction, operands: list[Tensor], outer: dict[Node, Tensor]
) -> list[Tensor]:
    # PyTorch gives no gradient to what the function reads beside its arguments.
    outer = {node: ops.stop_gradient(x) if node.has_gradient else x for node, x in outer.items()}

    def forward(arguments: Sequence[Tensor]) -> list[Tensor]:
        given = outer | dict(zip(region.inputs, arguments, strict=True))
        return builder.nested(refuse_to_draw).record(given, region.results)

    def backward(tensors: Sequence[Tensor]) -> list[Tensor | None]:
        nodes = [*region.inputs, *region.saved_results, *region.cotangents]
        given = outer | dict(zip(nodes, tensors, strict=True))
        wanted = [node for node in region.gradients if node is not None]
        gradients = iter(builder.nested(refuse_to_draw).record(given, wanted))
        return [None if node is None else next(gradients) for node in region.gradients]

    def refuse_to_draw() -> Tensor:
        raise Unsupported("it draws random numbers inside an autograd.Function")

    return _core.custom_vjp(forward, backward, operands)


def keep_gradient(old: Tensor, new: Tensor) -> Tensor:
    """The value of `new`, whose gradient goes to `old`."""
    operands = [old, ops.stop_gradient(as_type(new, old.dtype))]
    return _core.custom_vjp(lambda both: both[1:], lambda given: [given[-1], None], operands)[0]
