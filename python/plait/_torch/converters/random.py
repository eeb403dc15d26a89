"""Random draws. They have PyTorch's distributions, and come from the graph's key."""

from typing import Any

from plait._core import Tensor, ops
from plait._torch.converters.registry import Call, Unsupported, converts
from plait._torch.ir.sizes import same


def _key(call: Call, options: dict[str, Any]) -> Tensor:
    if options.get("generator") is not None:
        raise Unsupported("with a generator of its own")
    return call.new_key()


@converts("dropout")
def dropout(call: Call, x: Tensor, rate: float, is_training: bool) -> Tensor:
    if not (rate and is_training):  # A decomposition may hold such a one.
        return x
    return ops.multiply(x, 0) if rate == 1 else ops.dropout(x, rate, call.new_key())


@converts("rand rand_like")
def rand(call: Call, _: Any, **options: Any) -> Tensor:
    return ops.random_uniform(_key(call, options), call.shape, call.dtype)


@converts("randn randn_like")
def randn(call: Call, _: Any, **options: Any) -> Tensor:
    return ops.random_normal(_key(call, options), call.shape, call.dtype)


@converts("uniform")
def uniform(call: Call, x: Tensor, low: float, high: float, **options: Any) -> Tensor:
    return ops.add(ops.multiply(rand(call, x, **options), high - low), low)


@converts("normal_functional")
def normal(call: Call, x: Tensor, mean: float, deviation: float, **options: Any) -> Tensor:
    return ops.add(ops.multiply(randn(call, x, **options), deviation), mean)


@converts("bernoulli bernoulli.p bernoulli.Tensor")
def bernoulli(call: Call, x: Tensor, probability: Any = None, **options: Any) -> Tensor:
    probability = x if probability is None else probability
    if isinstance(probability, Tensor):
        is_valid = ops.logical_and(
            ops.greater_equal(probability, 0), ops.less_equal(probability, 1)
        )
        probability = ops.check(probability, is_valid, "a probability is not between 0 and 1")
    return ops.random_bernoulli(_key(call, options), call.shape, probability)


@converts("randint randint.low")
def randint(call: Call, *args: Any, **options: Any) -> Tensor:
    low, high = (0, *args[:-1])[-2:]
    return ops.random_integers(_key(call, options), call.shape, low, high)


@converts("normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor")
def normal_around(call: Call, mean: Any, deviation: Any, **options: Any) -> Tensor:
    """PyTorch gives its operands a gradient of 0."""
    if isinstance(deviation, Tensor):
        deviation = ops.check(deviation, deviation >= 0, "a standard deviation is negative")
    return ops.stop_gradient(randn(call, None, **options) * deviation + mean)


def exponential_draws(key: Tensor, shape: Any, dtype: str) -> Tensor:
    """Never 0, whose logarithm the Gumbel trick would take."""
    bits = 53 if dtype == "f64" else 24
    uniform = ops.random_uniform(key, shape, "f64" if dtype == "f64" else "f32")
    return -ops.log1p(-ops.maximum(uniform, 2.0**-bits))


@converts("exponential")
def exponential(call: Call, _: Tensor, rate: float, **options: Any) -> Tensor:
    return exponential_draws(_key(call, options), call.shape, call.dtype) / rate


@converts("multinomial")
def multinomial(call: Call, weights: Tensor, count: int, replaces: bool, **options: Any) -> Tensor:
    key, weights = _key(call, options), ops.cast(weights, "f64")
    is_valid = ops.all(ops.is_finite(weights) & (weights >= 0)) & ops.all(ops.any(weights > 0, -1))
    weights = ops.check(weights, is_valid, "the weights of a multinomial are no distribution")
    if not replaces or same(count, 1):
        return ops.top_k(weights / exponential_draws(key, weights.shape, "f64"), count)[1]
    edges = ops.cumsum(weights, -1)
    draws = ops.random_uniform(key, call.shape, "f64") * ops.amax(edges, -1, True)
    return ops.searchsorted(edges, draws, True)
