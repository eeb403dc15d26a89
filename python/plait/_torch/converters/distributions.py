"""The draws behind torch.distributions that are no simple function of one uniform number."""

import math
from typing import Any

import torch

from plait._core import Tensor, ops
from plait._torch.converters.random import exponential_draws
from plait._torch.converters.registry import Call, converts

# A rejection sampler makes its attempts side by side. All of them fail with a chance below 1e-14.
_GAMMA_ATTEMPTS, _POISSON_ATTEMPTS = 11, 24
# Below this rate, a Poisson draw searches that many terms of its distribution.
_SMALL_RATE, _POISSON_TERMS = 10, 48


def _first_accepted(candidates: Tensor, is_accepted: Tensor) -> Tensor:
    first = ops.argmax(ops.cast(is_accepted, "i32"), -1, True)
    return ops.squeeze(ops.gather(candidates, -1, first), -1)


def _log_gamma_above_one(call: Call, shape: Tensor) -> Tensor:
    """By Marsaglia and Tsang's method, without a gradient."""
    size = [*call.shape, _GAMMA_ATTEMPTS]
    d = ops.unsqueeze(ops.stop_gradient(shape), -1) - 1 / 3
    z = ops.random_normal(call.new_key(), size, "f64")
    log_v = 3 * ops.log1p(ops.maximum(z / ops.sqrt(9 * d), -1))
    bound = d * (ops.expm1(log_v) - log_v) - z * z / 2
    is_accepted = exponential_draws(call.new_key(), size, "f64") > bound
    return _first_accepted(ops.log(d) + log_v, is_accepted)


def _log_gamma(call: Call, given: Tensor) -> Tensor:
    """A draw of shape a + 1, times U ** (1 / a). As a logarithm it cannot underflow."""
    a = ops.cast(ops.check(given, ops.all(given > 0), "a concentration is not positive"), "f64")
    shape = a + 1
    log_x = _log_gamma_above_one(call, shape)
    # Newton's steps towards the draw's own quantile leave its value, and give it three derivatives.
    quantile = ops.stop_gradient(ops.igamma(shape, ops.exp(log_x)))
    for _ in range(2):
        x = ops.exp(log_x)
        slope = ops.exp(shape * log_x - x - ops.lgamma(shape))
        log_x = log_x - (ops.igamma(shape, x) - quantile) / slope
    return log_x - exponential_draws(call.new_key(), call.shape, "f64") / a


@converts("_standard_gamma")
def gamma(call: Call, concentration: Tensor, generator: Any) -> Tensor:
    x = ops.exp(_log_gamma(call, concentration))
    return ops.cast(ops.maximum(x, torch.finfo(call.type.dtype).tiny), call.dtype)


@converts("_sample_dirichlet")
def dirichlet(call: Call, concentration: Tensor, generator: Any) -> Tensor:
    shares = ops.softmax(_log_gamma(call, concentration))
    limits = torch.finfo(call.type.dtype)
    return ops.cast(ops.clamp(shares, limits.tiny, 1 - limits.eps / 2), call.dtype)


def _log_poisson_chance(count: Tensor, rate: Tensor) -> Tensor:
    return count * ops.log(rate) - rate - ops.lgamma(count + 1)


def _poisson_of_small_rate(key: Tensor, rate: Tensor) -> Tensor:
    counts = ops.cast(ops.iota(_POISSON_TERMS), "f64")
    edges = ops.cumsum(ops.exp(_log_poisson_chance(counts, ops.maximum(rate, 1e-300))), -1)
    return ops.sum(ops.cast(edges <= ops.random_uniform(key, rate.shape, "f64"), "f64"), -1)


def _poisson_of_large_rate(call: Call, rate: Tensor) -> Tensor:
    """By Hörmann's transformed rejection."""
    size = [*call.shape, _POISSON_ATTEMPTS]
    u = ops.random_uniform(call.new_key(), size, "f64") - 0.5
    margin = 0.5 - ops.abs(u)
    b = 0.931 + 2.53 * ops.sqrt(rate)
    a = -0.059 + 0.02483 * b
    count = ops.floor((2 * a / margin + b) * u + rate + 0.43)
    hat = (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b)
    excess = ops.log(hat) - _log_poisson_chance(count, rate)
    is_accepted = exponential_draws(call.new_key(), size, "f64") >= excess
    return _first_accepted(count, is_accepted & (count >= 0))


@converts("poisson")
def poisson(call: Call, given: Tensor, generator: Any) -> Tensor:
    given = ops.check(ops.stop_gradient(given), ops.all(given >= 0), "a rate is negative")
    rate = ops.cast(given, "f64")
    column = ops.unsqueeze(rate, -1)
    few = _poisson_of_small_rate(call.new_key(), column)
    many = _poisson_of_large_rate(call, ops.maximum(column, _SMALL_RATE))
    return ops.cast(ops.where(rate < _SMALL_RATE, few, many), call.dtype)


@converts("cauchy")
def cauchy(call: Call, _: Tensor, median: float, scale: float, **options: Any) -> Tensor:
    uniform = ops.random_uniform(call.new_key(), call.shape, "f64")
    return ops.cast(ops.tan((uniform - 0.5) * math.pi) * scale + median, call.dtype)
