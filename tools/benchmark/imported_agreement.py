"""Whether Plait agrees with eager PyTorch on an imported workload."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import agreement
import inputs
import torch
from agreement import Tensors, norm
from frameworks import Torch
from imported_steps import PlaitStep, Step, model_of, pytorch_step
from imported_workloads import IMPORTED, Call
from processes import Reply

DROPOUT_DRAWS = 32
MAX_DROPOUT_RATIO = 1.25


def results_of(step: Step) -> Tensors:
    return inputs.flatten(step(), "out")


def distances(step: Step, truth: Tensors) -> dict[str, float]:
    results = results_of(step)
    agreement.check_shapes({name: tuple(x.shape) for name, x in results.items()}, truth)
    return {name: norm(results[name] - truth[name]) for name in truth}


def open_residual_branches(modules: list[Any]) -> None:
    """A scale that starts at 0 makes all gradients behind it 0, which would agree with anything."""
    for module in modules:
        if isinstance(module, torch.nn.BatchNorm2d) and not module.weight.any():
            torch.nn.init.constant_(module.weight, 0.1)


@contextmanager
def turned_off(dropouts: list[Any]) -> Iterator[None]:
    rates = [module.p for module in dropouts]
    for module in dropouts:
        module.p = 0.0
    yield
    for module, rate in zip(dropouts, rates, strict=True):
        module.p = rate


def eager_step(call: Call, ops: Torch, modules: list[Any]) -> Step:
    step = pytorch_step(call, ops, "eager")
    if not ops.lowers or not any(isinstance(module, torch.nn.RNNBase) for module in modules):
        return step

    def without_libraries() -> Any:
        """Under autocast to bf16, cuDNN's recurrent layers still compute in f16."""
        no_onednn = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)
        with torch.backends.cudnn.flags(enabled=False), no_onednn:
            return step()

    return without_libraries


def spread(step: Step, truth: Tensors) -> float:
    """How far dropout moves the results, as a root mean square."""
    each = [value for _ in range(DROPOUT_DRAWS) for value in distances(step, truth).values()]
    return math.hypot(*each) / math.sqrt(DROPOUT_DRAWS)


def check(name: str, numerics: str, ops: Torch, small: bool) -> Reply:
    workload, plain = IMPORTED[name], Torch(ops.device, autocast=False)
    # PyTorch's model changes its layout, so each has its own.
    ours, theirs = (workload.call(small, ops.device) for _ in range(2))
    models = [model_of(call) for call in (ours, theirs)]
    modules = [module for model in models if model is not None for module in model.modules()]
    open_residual_branches(modules)
    dropouts = [x for x in modules if isinstance(x, torch.nn.Dropout) and x.training and x.p]
    eager = eager_step(theirs, ops, modules)

    def plaits_distances(precision: str) -> dict[str, float]:
        step = PlaitStep(ours, ops if precision == "half" else plain, numerics)
        for _ in range(2):  # On CUDA, the first runs are not replays like the timed ones.
            step()
        found = distances(step, truth)
        step.program.synchronize()
        return found

    with turned_off(dropouts):
        truth = results_of(eager_step(theirs, plain, modules))
        half_errors = distances(eager, truth) if modules and ops.lowers else {}
        reference = agreement.Reference(truth, half_errors)
        verdict = agreement.judge(
            plaits_distances, reference, workload.float32_bound, small, workload.vanishing
        )
    if dropouts:
        ratio = agreement.ratio(spread(PlaitStep(ours, ops, numerics), truth), spread(eager, truth))
        verdict["dropout"] = ratio
        if not 1 / MAX_DROPOUT_RATIO <= ratio <= MAX_DROPOUT_RATIO:
            verdict["problems"].append(f"dropout has {ratio:.2f} times PyTorch's effect")
    return verdict
