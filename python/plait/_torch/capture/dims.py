"""The inputs that have named sizes."""

from collections.abc import Mapping, Sequence
from typing import Any

from plait import _core
from plait._core import Dim
from plait._error import Error
from plait._torch.ir.nodes import Type
from plait._torch.ir.sizes import Size
from plait._torch.ir.trees import named_tensors
from plait._trees import is_within

_FORM = 'from_torch: dims must look like {"x": {0: plait.Dim("n", max=64)}}.'


def names_a_size(dims: Any) -> bool:
    inner = dims.values() if isinstance(dims, Mapping) else dims
    is_tree = isinstance(dims, Mapping | list | tuple)
    return any(map(names_a_size, inner)) if is_tree else isinstance(dims, Dim)


def named_shapes(dims: Any, arguments: Mapping[str, Any]) -> dict[str, list[Size]]:
    """By input. A key of `dims` is an argument or a path in one, and covers each tensor there."""
    if not isinstance(dims, Mapping) or not all(
        isinstance(tree, str) and isinstance(axes, Mapping) for tree, axes in dims.items()
    ):
        raise Error(_FORM)
    examples = dict(pair for name, tree in arguments.items() for pair in named_tensors(tree, name))
    shapes: dict[str, list[Size]] = {}
    for tree in sorted(dims, key=len):  # so that the longer path wins
        names = [name for name in examples if is_within(name, [tree])]
        if not names:
            raise Error(
                f"from_torch: dims has '{tree}', which is no tensor among the arguments. They have "
                f"{', '.join(list(examples)[:20]) or 'none'}."
            )
        for name in names:
            shape = shapes.setdefault(name, list(examples[name].shape))
            for axis, size in dims[tree].items():
                if not (isinstance(axis, int) and isinstance(size, Dim)):
                    raise Error(_FORM)
                if not -len(shape) <= axis < len(shape):
                    raise Error(f"from_torch: dims: '{name}' has no axis {axis}.")
                shape[axis] = size
    try:
        _core.infer_sizes([(name, shape, examples[name].shape) for name, shape in shapes.items()])
    except Error as error:
        raise Error(f"from_torch: the examples do not fit dims: {error}") from None
    return shapes


def layout_of(x: Any) -> tuple[tuple[int, int | None], ...]:
    """Its axes, the innermost first. Each has 1 if there is a gap, or None if it repeats."""
    shape, strides = x.shape, x.stride()
    layout, dense = [], 1
    for axis in sorted(range(x.ndim), key=lambda axis: (strides[axis], -axis)):
        is_repeated = strides[axis] == 0 and shape[axis] > 1
        layout.append(
            (axis, None if is_repeated else int(shape[axis] > 1 and strides[axis] != dense))
        )
        dense = strides[axis] * shape[axis] if shape[axis] > 1 and not is_repeated else dense
    return tuple(layout)


def named_type(example: Any, shape: Sequence[Size]) -> Type:
    """Laid out like the example, which decides whether `contiguous` and `reshape` copy."""
    strides: list[Size] = [0] * len(shape)
    dense: Size = 1
    for axis, gap in layout_of(example):
        if gap is not None:
            strides[axis] = dense + gap
            dense = strides[axis] * shape[axis]
    return Type(tuple(shape), example.dtype, example.device, tuple(strides))
