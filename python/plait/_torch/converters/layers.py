"""Products and norms."""

import math
from typing import Any

from plait._core import Tensor, ops, same_shape
from plait._torch.converters.arithmetic import scaled
from plait._torch.converters.registry import CONVERTERS, Call, as_type, converts, is_float
from plait._torch.ir.nodes import Special, aten
from plait._torch.ir.sizes import Size, is_empty


@converts("matmul mm bmm mv dot")
def matmul(_: Call, a: Tensor, b: Tensor) -> Tensor:
    return ops.matmul(a, b)


@converts("linear")
def linear(_: Call, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    if weight.rank != 2 or (bias is not None and not same_shape(bias.shape, weight.shape[:1])):
        return NotImplemented
    return ops.linear(x, weight, bias)


@converts("addmm baddbmm addmv")
def add_product(_: Call, bias: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    if not is_float(a):
        beta, alpha = int(beta), int(alpha)
    if beta == alpha == 1 and b.rank == 2 and same_shape(bias.shape, b.shape[1:]):
        return ops.linear(a, ops.swap_axes(b, 0, 1), bias)
    product: Tensor = scaled(ops.matmul(a, b), alpha)
    return ops.add(product, scaled(bias, beta)) if beta else product  # which hides a NaN in `bias`


@converts("einsum")
def einsum(_: Call, equation: str, operands: list[Tensor], path: Any) -> Any:
    sizes: dict[str, set[Size]] = {}
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    for term, operand in zip(terms, operands, strict=True):
        for label, size in zip(term, operand.shape, strict=False):
            sizes.setdefault(label, set()).add(size)
    if "." in equation or any(len(found) > 1 for found in sizes.values()):
        return NotImplemented  # it may broadcast
    return ops.einsum(equation.replace(" ", ""), operands)


def _last_axes_as_one(x: Tensor, count: int) -> Tensor:
    return ops.reshape(x, [*x.shape[:-count], math.prod(x.shape[-count:])])


def _in_one_type(x: Tensor, *parameters: Tensor | None) -> list[Any]:
    """PyTorch lets a norm of halves have f32 parameters, and then computes in f32."""
    operands = [x, *parameters]
    if len({operand.dtype for operand in operands if operand is not None}) == 1:
        return operands
    return [None if operand is None else as_type(operand, "f32") for operand in operands]


@converts("layer_norm")
def layer_norm(
    call: Call, x: Tensor, shape: list[int], weight: Any, bias: Any, epsilon: float, cudnn: bool
) -> Tensor:
    if weight is None and bias is None:
        x = _last_axes_as_one(x, len(shape))
    x, weight, bias = _in_one_type(x, weight, bias)
    return ops.reshape(ops.layer_norm(x, weight, bias, epsilon), call.shape)


@converts("rms_norm")
def rms_norm(call: Call, x: Tensor, shape: list[int], weight: Any, epsilon: float | None) -> Tensor:
    if weight is None:
        x = _last_axes_as_one(x, len(shape))
    return ops.reshape(ops.rms_norm(x, weight, epsilon), call.shape)


@converts("group_norm")
def group_norm(
    _: Call, x: Tensor, groups: int, weight: Any, bias: Any, epsilon: float, cudnn: bool
) -> Tensor:
    x, weight, bias = _in_one_type(x, weight, bias)
    return ops.group_norm(x, groups, weight, bias, epsilon)


@converts("batch_norm instance_norm")
def channel_norm(
    call: Call,
    x: Tensor,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    is_training: bool,
    momentum: float,
    epsilon: float,
    cudnn: bool,
) -> Tensor:
    if is_empty(x.shape):
        return x
    if not is_training:
        return ops.batch_norm_eval(x, mean, variance, weight, bias, epsilon)
    if call.op == aten.instance_norm.default:
        return ops.instance_norm(x, weight, bias, epsilon)
    unused = ops.zeros(x.shape[1:2])
    return ops.batch_norm_train(x, unused, unused, weight, bias, 0, epsilon)[0]


def tracked_norm(
    _: Call,
    op: Any,
    x: Tensor,
    weight: Any,
    bias: Any,
    mean: Tensor,
    variance: Tensor,
    is_training: bool,
    momentum: float,
    epsilon: float,
    cudnn: bool,
) -> list[Tensor]:
    if op == aten.batch_norm.default:
        if is_empty(x.shape):
            return [x, mean, variance]
        return list(ops.batch_norm_train(x, mean, variance, weight, bias, momentum, epsilon))

    def moved(running: Tensor, of_samples: Tensor) -> Tensor:
        new = ops.multiply(ops.mean(of_samples, 0), momentum)
        return ops.stop_gradient(ops.add(ops.multiply(running, 1 - momentum), new))

    wide, axes = ops.cast(x, "f64" if x.dtype == "f64" else "f32"), list(range(2, x.rank))
    return [
        ops.instance_norm(x, weight, bias, epsilon),
        moved(mean, ops.mean(wide, axes)),
        moved(variance, ops.variance(wide, axes)),
    ]


CONVERTERS[Special.TRACKED_NORM] = tracked_norm
