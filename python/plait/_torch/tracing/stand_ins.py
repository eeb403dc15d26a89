"""Calls that PyTorch cannot trace as they are, mostly since it reads values to check them."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import torch

from plait._torch.decompositions.histograms import histogram_of_points
from plait._torch.ir.nodes import aten
from plait._torch.ir.schemas import with_defaults
from plait._torch.tracing import strides
from plait._torch.tracing.recorder import Recorder

REDUCTIONS = ("none", "mean", "sum")


def _recorded(recorder: Recorder, op: Any, like: Any, shape: Any, *args: Any) -> Any:
    """A call of `op`, whose result has that shape and the type of `like`."""
    return recorder.record(op, args, lambda *_: like.new_empty(shape))


def _quantile(packet: Any) -> Callable[..., Any]:
    def call(
        recorder: Recorder,
        input: Any,
        q: Any,
        dim: int | None = None,
        keepdim: bool = False,
        interpolation: str = "linear",
    ) -> Any:
        if interpolation not in ("linear", "lower", "higher", "midpoint", "nearest"):
            raise recorder.fail(f"a quantile has no interpolation '{interpolation}'.")
        op = packet.default if isinstance(q, torch.Tensor) else packet.scalar
        shape = [*getattr(q, "shape", ()), *input.sum(dim, keepdim).shape]
        return _recorded(recorder, op, input, shape, input, q, dim, keepdim, interpolation)

    return call


def _ctc_loss(
    recorder: Recorder,
    log_probs: Any,
    targets: Any,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: int | str = 1,
    zero_infinity: bool = False,
) -> Any:
    if log_probs.ndim not in (2, 3) or targets.ndim not in (1, 2):
        raise recorder.fail("ctc_loss needs scores with 2 or 3 axes, and targets with 1 or 2.")
    reduction = REDUCTIONS.index(reduction) if isinstance(reduction, str) else reduction
    lengths = (
        x if isinstance(x, torch.Tensor) else torch.tensor(x)
        for x in (input_lengths, target_lengths)
    )
    args = (log_probs, targets, *lengths, blank, reduction, zero_infinity)
    shape = () if reduction else log_probs.shape[1:-1]
    return _recorded(recorder, aten.ctc_loss.Tensor, log_probs, shape, *args)


def _gaussian_nll_loss(
    recorder: Recorder,
    input: Any,
    target: Any,
    var: Any,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Any:
    var = var if isinstance(var, torch.Tensor) else torch.full_like(input, var)
    recorder.add_check(~(var < 0), "a variance of gaussian_nll_loss is negative")
    var = (var.unsqueeze(-1) if var.ndim < input.ndim else var).clone()
    var.detach().clamp_(min=eps)  # The gradient passes the bound.
    losses = (var.log() + (input - target) ** 2 / var) / 2
    losses = losses + math.log(2 * math.pi) / 2 if full else losses
    return (losses, losses.mean(), losses.sum())[REDUCTIONS.index(reduction)]


def _covariance(op: Any) -> Callable[..., Any]:
    def call(recorder: Recorder, input: Any, **options: Any) -> Any:
        args, options = with_defaults(op, [input], options)
        shape = [input.shape[0]] * 2 if input.ndim == 2 and input.shape[0] != 1 else []
        return _recorded(recorder, op, input * 1.0, shape, *args, *options.values())

    return call


def _grouped_mm(
    recorder: Recorder, x: Any, mat2: Any, offs: Any = None, bias: Any = None, out_dtype: Any = None
) -> Any:
    """Without data PyTorch takes only bf16."""
    if (x.ndim, mat2.ndim) != (2, 3):
        raise recorder.fail("a grouped matmul needs a matrix, and a matrix for each group.")
    shape = (x.shape[0], mat2.shape[2])
    return _recorded(recorder, _GROUPED_MM.default, x, shape, x, mat2, offs, bias, out_dtype)


def _histogramdd(
    recorder: Recorder,
    input: Any,
    bins: Any,
    range: Any = None,
    weight: Any = None,
    density: bool = False,
) -> Any:
    counts, edges = histogram_of_points(input, bins, range, weight, density, recorder.add_check)
    return torch.return_types.histogramdd((counts, tuple(edges)))


def _lstsq(
    recorder: Recorder, input: Any, b: Any, rcond: Any = None, *, driver: str | None = None
) -> Any:
    """PyTorch's residuals are empty unless the rank is full. Here that is a check of the run."""
    driver = (driver or ("gels" if input.is_cuda else "gelsy")).lower()
    if input.ndim < 2 or b.ndim < 1 or driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise recorder.fail("lstsq needs matrices, right-hand sides and one of LAPACK's drivers.")
    rows, columns = input.shape[-2:]
    is_vector = b.ndim == 1 or b.shape == input.shape[:-1]
    sides = b.unsqueeze(-1) if is_vector else b
    *batch, _, count = (input.mT @ sides).shape

    def results(*_: Any) -> Any:
        return (
            input.new_empty([*batch, columns, *([] if is_vector else [count])]),
            input.new_empty([*batch, count] if driver != "gelsy" and rows > columns else 0),
            input.new_empty(0 if driver == "gels" else batch, dtype=torch.int64),
            input.new_empty([*batch, min(rows, columns)] if driver in ("gelsd", "gelss") else 0),
        )

    found = recorder.record(aten.linalg_lstsq.default, (input, b, rcond, driver), results)
    return torch.return_types.linalg_lstsq(found)


def _combinations(
    recorder: Recorder, input: Any, r: int = 2, with_replacement: bool = False
) -> Any:
    if input.ndim != 1 or r < 0:
        raise recorder.fail("combinations needs a vector, and a count of 0 or more.")
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    places = list(choose(range(input.shape[0]), r))
    if not r:
        return input.new_empty(0)
    return input[torch.tensor(places, dtype=torch.int64, device=input.device).view(-1, r)]


def _narrow(recorder: Recorder, input: Any, dim: int, start: Any, length: int) -> Any:
    """PyTorch would read the value of a start that is a tensor."""
    if not isinstance(start, torch.Tensor):
        return input.narrow(dim, start, length)
    first = torch.where(start < 0, start + input.shape[dim], start)
    window = input.index_select(dim, first + torch.arange(length, device=input.device))
    recorder.stands_for_view(window, input)
    return window


def _batch_norm_and_statistics(
    _: Recorder, x: Any, weight: Any, bias: Any, *rest: Any, has_scratch: bool = False
) -> Any:
    """For PyTorch's internal forms, which exported programs call."""
    if has_scratch:
        rest = (*rest[:2], True, *rest[2:])
    *running, is_training, momentum, epsilon = rest
    mean: Any
    mean, variance = running or (None, None)
    result = torch.batch_norm(
        x, weight, bias, mean, variance, is_training, momentum, epsilon, False
    )
    wide = x.detach().to(torch.promote_types(x.dtype, torch.float32))
    if is_training:
        variance, mean = torch.var_mean(wide, [0, *range(2, x.ndim)], correction=0)
    elif x.device.type == "cpu":
        variance = mean = wide.new_empty(0)
    dtype = wide.dtype if x.is_cuda else (x if weight is None else weight).dtype
    statistics = mean.to(dtype, copy=True), (variance + epsilon).rsqrt().to(dtype)
    return result, *statistics, *[x.new_empty(0, dtype=torch.uint8)] * has_scratch


def _fft_on_rising_axes(transform: Any, is_complex_to_complex: bool) -> Callable[..., Any]:
    """Without data, PyTorch gets the strides wrong for any other order."""

    def call(_: Recorder, input: Any, s: Any = None, dim: Any = ..., norm: Any = None) -> Any:
        if not isinstance(dim, list | tuple) or (s is not None and len(s) != len(dim)):
            return transform(input, s, norm=norm, **({} if dim is ... else {"dim": dim}))
        free = len(dim) - (not is_complex_to_complex)  # The last axis of a real signal is halved.
        order = sorted(range(free), key=lambda i: dim[i] % max(input.ndim, 1))
        order += range(len(order), len(dim))
        return transform(input, s and [s[i] for i in order], [dim[i] for i in order], norm)

    return call


def by_function(stand_ins: dict[str, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    owners = (torch, torch.Tensor, torch.nn.functional)
    return {
        getattr(owner, name): stand_in
        for name, stand_in in stand_ins.items()
        for owner in owners
        if hasattr(owner, name)
    }


_GROUPED_MM_NAME = "_grouped_mm"
_GROUPED_MM = getattr(aten, _GROUPED_MM_NAME)

# Each takes the recorder, and then the arguments of the function that it stands in for.
STAND_INS = by_function(
    {
        "quantile": _quantile(aten.quantile),
        "nanquantile": _quantile(aten.nanquantile),
        "ctc_loss": _ctc_loss,
        "gaussian_nll_loss": _gaussian_nll_loss,
        "cov": _covariance(aten.cov.default),
        "corrcoef": _covariance(aten.corrcoef.default),
        "histogramdd": _histogramdd,
        "combinations": _combinations,
        "narrow": _narrow,
        "as_strided": strides.as_strided,
        "as_strided_copy": strides.as_strided_copy,
        _GROUPED_MM_NAME: _grouped_mm,
    }
)
STAND_INS[torch.linalg.lstsq] = _lstsq
for _kind, _axes in itertools.product(("", "i", "r", "ir", "h", "ih"), "2n"):
    _transform = getattr(torch.fft, f"{_kind}fft{_axes}")
    STAND_INS[_transform] = _fft_on_rising_axes(_transform, _kind in ("", "i"))
for _name in ("native_batch_norm", "_native_batch_norm_legit", "_batch_norm_with_update"):
    _packet = getattr(aten, _name)
    STAND_INS |= dict.fromkeys(
        (getattr(torch, _name, _packet), _packet, _packet.default),
        functools.partial(_batch_norm_and_statistics, has_scratch=_name.endswith("update")),
    )
