"""Whether Plait's gradients agree with eager PyTorch's, tensor by tensor."""

import contextlib
import functools
import math
import mmap
import os
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import inputs
import torch
from frameworks import Tensor, Torch
from processes import BenchmarkError, Launcher, Reply, Worker
from workloads import WORKLOADS, Workload

Tensors = dict[str, Tensor]

MAX_HALF_RATIO = 1.5
SHARED_BYTES = 1 << 31  # holds the largest output; only the pages that are written take memory
BATCH_PARTS = 4

# Rows are checked side by side, but these parts take too much of the device's memory for that.
pytorch_turn = threading.Lock()
clipping_turn = threading.Lock()

warnings.filterwarnings("ignore", "There is a performance drop")


def norm(x: Tensor) -> float:
    return float(torch.linalg.vector_norm(x, dtype=torch.float64))


def ratio(a: float, b: float) -> float:
    """Never NaN, which would slip through max() and comparisons."""
    if not (math.isfinite(a) and math.isfinite(b)):
        return math.inf
    if b == 0:
        return 0.0 if a == 0 else math.inf
    return a / b


def check_shapes(shapes: dict[str, tuple[int, ...]], expected: Tensors) -> None:
    wanted = {name: tuple(tensor.shape) for name, tensor in expected.items()}
    if odd := sorted(shapes.items() ^ wanted.items()):
        raise BenchmarkError(f"only one of Plait and PyTorch has the output {odd[0]}")


def run_pytorch(workload: Workload, ops: Torch, args: list[Any]) -> Tensors:
    fn = workload.program(ops)
    if not workload.sums_samples:
        return inputs.flatten(fn(*args), "out")
    params, x, y = args
    parts = [
        fn(params, *part) for part in zip(x.chunk(BATCH_PARTS), y.chunk(BATCH_PARTS), strict=True)
    ]
    return inputs.flatten({name: sum(part[name] for part in parts) for name in params}, "out")


@dataclass(frozen=True)
class Reference:
    float32: Tensors
    half_errors: dict[str, float]  # the distance of PyTorch's half-precision results from those


def make_reference(name: str, launcher: Launcher) -> Reference:
    workload, plain = WORKLOADS[name], Torch(launcher.device, autocast=False)
    args = inputs.load(launcher.data / name, plain.put)
    with pytorch_turn:
        float32 = run_pytorch(workload, plain, args)
        uses_half = workload.uses_half and launcher.autocast
        half = run_pytorch(workload, Torch(launcher.device), args) if uses_half else {}
        errors = {key: norm(half.pop(key) - float32[key]) for key in list(half)}
        plain.free_memory()
    return Reference(float32, errors)


@dataclass(frozen=True)
class Plait:
    worker: Worker
    shared: Tensor  # the file that it copies an output to

    def distances(self, trial: str, expected: Tensors, precision: str) -> dict[str, float]:
        outputs = self.worker.ask(f"{precision} {trial}")["outputs"]
        shapes = {output["name"]: tuple(output["shape"]) for output in outputs}
        check_shapes(shapes, expected)
        distances = {}
        for index, name in enumerate(shapes):
            self.worker.ask(f"output {index}")
            truth = expected[name]
            ours = self.shared[: truth.numel()].view(truth.shape).to(truth.device)
            distances[name] = norm(ours - truth)
        return distances


def open_scratch_file() -> IO[bytes]:
    """In memory where this Python can, which conda's cannot."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("outputs"), "r+b")
    return tempfile.TemporaryFile()


@contextlib.contextmanager
def start_plait(launcher: Launcher) -> Iterator[Plait]:
    with open_scratch_file() as file:
        file.truncate(SHARED_BYTES)
        shared = torch.frombuffer(mmap.mmap(file.fileno(), SHARED_BYTES), dtype=torch.float32)
        with launcher.plait(shared_file=file.fileno()) as worker:
            yield Plait(worker, shared)


def worst(values: dict[str, float]) -> tuple[str, float]:
    return max(values.items(), key=lambda item: item[1])


def judge(
    plaits_distances: Callable[[str], dict[str, float]],
    reference: Reference,
    float32_bound: float,
    small: bool,
    vanishing: tuple[str, ...] = (),
) -> Reply:
    """`plaits_distances` takes "float32" or "half".

    A result whose name ends as in `vanishing` is 0 but for rounding, and is held against the whole.
    """
    truth = reference.float32
    distances = plaits_distances("float32")
    sizes = {key: norm(tensor) for key, tensor in truth.items()}
    sizes |= {key: math.hypot(*sizes.values()) for key in truth if key.endswith(vanishing)}
    differences = {key: ratio(distances[key], sizes[key]) for key in truth}
    problems = [
        f"{key} differs by {value:.1e} in float32"
        for key, value in differences.items()
        if value > float32_bound
    ]
    result: Reply = {"float32": worst(differences), "float32_bound": float32_bound}
    if reference.half_errors:
        ours, theirs = plaits_distances("half"), reference.half_errors
        ratios = {key: ratio(ours[key], theirs[key]) for key in truth}
        overall = ratio(math.hypot(*ours.values()), math.hypot(*theirs.values()))
        result |= {"half": overall, "worst_half": worst(ratios)}
        # In a batch of 2, one flipped ReLU can decide a tensor.
        judged = {"the whole": overall} | ({} if small else ratios)
        problems += [
            f"{key} has {value:.2f} times PyTorch's half-precision error"
            for key, value in judged.items()
            if value > MAX_HALF_RATIO
        ]
    return result | {"problems": problems}


def check(name: str, all_numerics: list[str], launcher: Launcher) -> dict[str, Reply]:
    """Returns the verdict, or the error, for each kind of numerics."""
    verdicts: dict[str, Reply] = {}
    bound = WORKLOADS[name].float32_bound
    turn = clipping_turn if WORKLOADS[name].sums_samples else contextlib.nullcontext()
    try:
        with start_plait(launcher) as plait:
            reference = make_reference(name, launcher)
            with turn:
                for numerics in all_numerics:
                    ours = functools.partial(
                        plait.distances, f"{name} {numerics}", reference.float32
                    )
                    try:
                        verdicts[numerics] = judge(ours, reference, bound, launcher.small)
                    except BenchmarkError as error:
                        verdicts[numerics] = {"error": str(error)}
                plait.worker.stop()
            del reference, ours
    except Exception as error:
        verdicts = {
            numerics: {"error": f"the check: {error!r}"} for numerics in all_numerics
        } | verdicts
    torch.cuda.empty_cache()
    return verdicts
