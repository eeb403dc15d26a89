"""Compares imports with PyTorch on the float32 entries of its own op database.

    pip install --target /tmp/extras expecttest     # which torch.testing._internal imports
    PYTHONPATH=/tmp/extras python tests/torch_import/sweep_op_db.py [--samples N] [PATTERN]

An entry holds if each of its samples has PyTorch's values and gradients, and its values under
Plait's vmap. Where PyTorch's results in float32 and float64 differ, either will do.
Eigenvectors and singular vectors are compared without their signs.
Entries and samples that are random or uninitialised are left out. The exit status is
1 if a result is wrong, or if an error is not Plait's own.
"""

import argparse
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import comparison
import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils import _pytree
from verdicts import HELD, VERDICTS, WRONG, report, verdict_on

import plait
from plait._torch import internals
from plait._torch.ir.trees import tensors_in

TOLERANCE = 2e-4  # Samples reach 1e3 and beyond, and are summed in another order.
UNREPEATABLE = re.compile(
    r"(new_)?empty.*|rand.*|.*dropout.*|resize_.*|bernoulli|cauchy|exponential|geometric"
    r"|log_normal|multinomial|normal.*|uniform|.*_lowrank|.*rrelu|.*fractional_max_pool.*"
)
OF_ANY_SIGN = ("svd", "linalg.svd", "linalg.eigh")


def name_of(entry: Any) -> str:
    return ".".join(filter(None, (entry.name, entry.variant_test_name)))


def as_call(entry: Any, sample: Any) -> tuple[Callable[..., Any], list[Any]]:
    """A function of the sample's tensors, which differentiates those that require grad."""
    leaves, layout = _pytree.tree_flatten(
        (sample.input, sample.args, sample.kwargs), lambda x: isinstance(x, torch.Size)
    )
    places = [i for i, x in enumerate(leaves) if isinstance(x, torch.Tensor)]
    is_tracked = [leaves[place].requires_grad for place in places]

    def call(*tensors: Any) -> Any:
        given = list(leaves)
        for place, x, tracked in zip(places, tensors, is_tracked, strict=False):
            given[place] = x if tracked else x.detach()
        first, args, kwargs = _pytree.tree_unflatten(given, layout)
        if kwargs.get("hermitian"):  # The samples are not.
            first = first + first.mH
        result = entry.op(first, *args, **kwargs)
        if entry.name in OF_ANY_SIGN:
            result = sample.output_process_fn_grad(result)
        return torch.tensor(result) if isinstance(result, bool | torch.Size) else result

    # A graph needs an input to be mapped.
    return call, [leaves[place].detach() for place in places] or [torch.zeros(())]


def eager(call: Callable[..., Any], args: list[Any], seed: int = 0) -> list[Any]:
    torch.manual_seed(seed)
    return tensors_in(call(*(x.clone() for x in args)))


def is_repeatable(call: Callable[..., Any], args: list[Any]) -> bool:
    try:
        torch.testing.assert_close(eager(call, args), eager(call, args, 1), equal_nan=True)
    except Exception as error:  # Any other comes again, and is judged then.
        return not isinstance(error, AssertionError)
    return True


def check_vmap(graph: plait.Graph, call: Callable[..., Any], args: list[Any]) -> None:
    # This keeps signs, order and probabilities valid.
    others = [x * 0.75 if x.is_floating_point() or x.is_complex() else x for x in args]
    expected = list(map(torch.stack, zip(eager(call, args), eager(call, others), strict=True)))
    batch = tuple(map(torch.stack, zip(args, others, strict=True)))
    actual = comparison.as_list(graph.vmap(2).compile("reference")(args=batch))
    comparison.assert_same(actual[: len(expected)], expected)


def judged(call: Callable[..., Any], args: list[Any]) -> tuple[str, str]:
    """The verdict, and its reason."""
    try:
        graph = comparison.check(call, *args)
        check_vmap(graph, call, args)
    except Exception as error:
        return verdict_on(error)
    return HELD, ""


def with_exact_reference(call: Callable[..., Any]) -> Callable[..., Any]:
    """Plait stays in float32 while PyTorch runs in float64, for where PyTorch's rounding is off."""

    def cast(tensors: Any, old: Any, new: Any) -> list[Any]:
        types = {old: new, old.to_complex(): new.to_complex()}
        return [x.to(types.get(x.dtype, x.dtype)) for x in tensors_in(tensors)]

    def wide(*args: Any) -> Any:
        if internals.is_traced(args[0]):
            return call(*args)
        return cast(call(*cast(args, torch.float32, torch.float64)), torch.float64, torch.float32)

    return wide


def calls_of(
    entry: Any, count: int, dtype: Any
) -> Iterator[tuple[Any, Callable[..., Any], list[Any]]]:
    """At most `count`, spread evenly over the entry's samples."""
    has_gradient = entry.supports_autograd and dtype in entry.backward_dtypes
    torch.manual_seed(0)
    samples = list(entry.sample_inputs("cpu", dtype, requires_grad=has_gradient))
    last = len(samples) - 1
    for place in sorted({round(last * i / max(count - 1, 1)) for i in range(count) if samples}):
        call, args = as_call(entry, samples[place])
        if is_repeatable(call, args):
            yield place, call, args


def sweep(entry: Any, count: int, dtype: Any) -> tuple[str, str]:
    """The worst verdict of the entry's samples."""
    worst = HELD, ""
    for place, call, args in calls_of(entry, count, dtype):
        verdict, reason = judged(call, args)
        if verdict == WRONG and judged(with_exact_reference(call), args)[0] == HELD:
            verdict = HELD
        if VERDICTS.index(verdict) > VERDICTS.index(worst[0]):
            worst = verdict, f"sample {place}: {reason}"
    return worst


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("pattern", nargs="?", default=".*", help="for the entries' whole names")
    parser.add_argument("--samples", type=int, default=4, help="for each entry")
    parser.add_argument("--complex", action="store_true", help="the complex64 entries instead")
    options = parser.parse_args()
    dtype = torch.complex64 if options.complex else torch.float32
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    with (
        mock.patch.dict(comparison.TOLERANCES, {torch.float32: TOLERANCE}),
        mock.patch.object(database, "wrapper_set_seed", lambda op, *a, **k: op(*a, **k)),
    ):
        return report(
            (name, *sweep(entry, options.samples, dtype))
            for entry in database.op_db
            if re.fullmatch(options.pattern, name := name_of(entry))
            and not UNREPEATABLE.fullmatch(name)
            and dtype in entry.supported_dtypes("cpu")
        )


if __name__ == "__main__":
    sys.exit(main())
