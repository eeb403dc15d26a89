#!/usr/bin/env python3
"""Runs the workloads in Plait and in eager PyTorch, on one device and on the same data.

A time is the median of seven batches of back-to-back calls, with the inputs on the device.
An error is a relative L2 distance. Plait agrees with PyTorch if each tensor matches in float32,
and in half precision its error against float32 is at most 1.5 times PyTorch's own: over all
outputs and, except with --small, where one flipped ReLU can decide, on each tensor.
Exits with 1 if Plait disagrees or is slower. Needs PyTorch and NumPy.
"""

import argparse
import contextlib
import fcntl
import io
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch_workloads import WORKLOADS, Data, Function, Tensor, Workload

Tensors = dict[str, Tensor]

MAX_HALF_RATIO = 1.5
CHUNK_BYTES = 1 << 26
DEFAULT_BINARY = Path(__file__).resolve().parents[2] / "bazel-bin/tools/benchmark/benchmark"
LEGEND = """
first s: Plait's compilation and first call.
f32: the worst tensor's difference from PyTorch in float32, and its bound. The next two columns
are each side's worst error in float32 against PyTorch in float64.
half: Plait's half-precision error over PyTorch's, for all outputs and for the worst tensor."""


class BenchmarkError(Exception):
    pass


def flatten(tree: Any, path: str) -> Tensors:
    """The leaves under the names that Plait gives them."""
    if isinstance(tree, tuple):
        tree = dict(enumerate(tree))
    if not isinstance(tree, dict):
        return {path: tree}
    return {k: v for key, child in tree.items() for k, v in flatten(child, f"{path}.{key}").items()}


def place(workload: Workload, device: str, dtype: Any) -> list[Any]:
    def put(tree: Any) -> Any:
        if isinstance(tree, dict):
            return {key: put(child) for key, child in tree.items()}
        return tree.to(device, dtype if tree.is_floating_point() else tree.dtype)

    return [put(argument) for argument in workload.arguments.values()]


def milliseconds_per_call(fn: Function, args: list[Any], device: str) -> float:
    def seconds(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            fn(*args)
        if device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    seconds(1)
    seconds(3)
    calls = max(1, min(2000, int(0.15 / seconds(3))))
    return 1e3 * statistics.median(seconds(calls) for _ in range(7))


@dataclass(frozen=True)
class TorchRun:
    ms: float
    half: Tensors
    float32: Tensors
    float64: Tensors


def run_torch(workload: Workload, device: str) -> TorchRun:
    args = place(workload, device, torch.float32)
    mixed, plain = workload.with_autocast(device), workload.without_autocast()
    torch.backends.cudnn.benchmark = True
    ms = milliseconds_per_call(mixed, args, device)
    half = flatten(mixed(*args), "out")
    torch.backends.cudnn.benchmark = False  # the rest is not timed
    float32 = flatten(plain(*args), "out")
    float64 = flatten(plain(*place(workload, device, torch.float64)), "out")
    torch.cuda.empty_cache()  # leaves room for Plait
    return TorchRun(ms, half, float32, float64)


def read_line(pipe: io.BufferedReader) -> str:
    line = pipe.readline()
    if not line:
        raise BenchmarkError("the benchmark stopped early")
    return line.decode()


def read_outputs(pipe: io.BufferedReader, like: Tensors) -> Iterator[tuple[str, Tensor]]:
    """Yields Plait's outputs one at a time, on the device: together they take gigabytes."""
    unread = dict(like)
    chunk = torch.empty(CHUNK_BYTES // 4, dtype=torch.float32)
    while header := read_line(pipe).split():
        name, shape = header[0], tuple(map(int, header[1:]))
        if name not in unread or tuple(unread[name].shape) != shape:
            raise BenchmarkError(f"PyTorch has no output {name} of shape {shape}")
        tensor = torch.empty(shape, dtype=torch.float32, device=unread.pop(name).device)
        for part in tensor.view(-1).split(len(chunk)):
            host = chunk[: len(part)]
            if pipe.readinto(memoryview(host.numpy()).cast("B")) != 4 * len(part):
                raise BenchmarkError(f"the benchmark stopped in the middle of {name}")
            part.copy_(host)
        yield name, tensor
    if unread:
        raise BenchmarkError(f"Plait has no output {', '.join(unread)}")


def norm(x: Tensor) -> float:
    return float(torch.linalg.vector_norm(x, dtype=torch.float64))


def ratio(a: float, b: float) -> float:
    """Never NaN, which would slip through max() and comparisons."""
    if not (math.isfinite(a) and math.isfinite(b)):
        return math.inf
    if b == 0:
        return 0.0 if a == 0 else math.inf
    return a / b


def error(x: Tensor, truth: Tensor) -> float:
    return ratio(norm(x - truth), norm(truth))


@dataclass(frozen=True, order=True)
class Worst:
    value: float
    tensor: str


def compare_half(pipe: io.BufferedReader, peer: TorchRun) -> tuple[float, Worst]:
    ours = {name: norm(x - peer.float32[name]) for name, x in read_outputs(pipe, peer.half)}
    theirs = {name: norm(x - peer.float32[name]) for name, x in peer.half.items()}
    overall = ratio(math.hypot(*ours.values()), math.hypot(*theirs.values()))
    return overall, max(Worst(ratio(ours[name], theirs[name]), name) for name in ours)


def compare_float32(pipe: io.BufferedReader, peer: TorchRun) -> tuple[Worst, float, float]:
    differences, ours, theirs = [], [], []
    for name, x in read_outputs(pipe, peer.float32):
        differences.append(Worst(error(x, peer.float32[name]), name))
        ours.append(error(x, peer.float64[name]))
        theirs.append(error(peer.float32[name], peer.float64[name]))
    return max(differences), max(ours), max(theirs)


@contextlib.contextmanager
def run_plait(
    name: str, workload: Workload, cli: argparse.Namespace
) -> Iterator[io.BufferedReader]:
    with tempfile.TemporaryDirectory() as folder:
        for argument, tree in workload.arguments.items():
            for path, tensor in flatten(tree, argument).items():
                tensor.numpy().tofile(Path(folder) / path)
        command = [str(cli.binary.resolve()), name, "--write_outputs"]
        command += [f"--data={folder}", f"--device={cli.device}"]
        command += [f"--{flag}" for flag in ("small", "relaxed", "profile") if getattr(cli, flag)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert isinstance(process.stdout, io.BufferedReader)
            with contextlib.suppress(OSError):  # a larger pipe is only faster
                fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, 1 << 20)
            yield process.stdout
        if process.returncode != 0:
            raise BenchmarkError(f"the benchmark exited with {process.returncode}")


def compare(name: str, cli: argparse.Namespace) -> tuple[dict[str, str], list[str]]:
    """Returns the workload's row of the table, and what is wrong."""
    workload = WORKLOADS[name](Data(), cli.small)
    peer = run_torch(workload, cli.device)
    with run_plait(name, workload, cli) as pipe:
        timing = json.loads(read_line(pipe))
        half, worst_half = compare_half(pipe, peer)
        difference, our_error, their_error = compare_float32(pipe, peer)

    problems = []
    if difference.value > workload.float32_bound:
        problems.append(f"{difference.tensor} differs by {difference.value:.1e} in float32")
    if half > MAX_HALF_RATIO:
        problems.append(f"the half-precision error is {half:.2f} times PyTorch's")
    if worst_half.value > MAX_HALF_RATIO and not cli.small:
        problems.append(f"{worst_half.tensor} has {worst_half.value:.2f} times PyTorch's error")
    if timing["ms"] >= peer.ms:
        problems.append("slower than eager PyTorch")
    row = {
        "workload": name,
        "Plait ms": f"{timing['ms']:.4g}",
        "eager ms": f"{peer.ms:.4g}",
        "speed-up": f"{peer.ms / timing['ms']:.2f}",
        "first s": f"{timing['first_s']:.1f}",
        "f32": f"{difference.value:.1e} / {workload.float32_bound:.0e}",
        "Plait:f64": f"{our_error:.1e}",
        "torch:f64": f"{their_error:.1e}",
        "half": f"{half:.2f}",
        "worst half": f"{worst_half.value:.2f}",
    }
    return row, problems


def print_table(rows: list[dict[str, str]]) -> None:
    widths = {title: max(len(title), *(len(row[title]) for row in rows)) for title in rows[0]}
    titles = {title: title for title in widths}
    rule = {title: "-" * width for title, width in widths.items()}
    for row in [titles, rule, *rows]:
        print("|", " | ".join(row[title].ljust(width) for title, width in widths.items()), "|")
    print(LEGEND)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", help=f"by default all of {', '.join(WORKLOADS)}")
    parser.add_argument("--binary", type=Path, default=DEFAULT_BINARY, help="//tools/benchmark")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cpu", "cuda"], default=device)
    parser.add_argument("--small", action="store_true", help="use batches of 2")
    parser.add_argument("--relaxed", action="store_true", help="compile with relaxed numerics")
    parser.add_argument("--profile", action="store_true", help="time each of Plait's CUDA steps")
    cli = parser.parse_args()
    if unknown := [name for name in cli.workloads if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]}; choose from {', '.join(WORKLOADS)}")
    if cli.device == "cuda" and device != "cuda":
        parser.error("PyTorch sees no GPU")
    if not cli.binary.is_file():
        parser.error(f"{cli.binary} is missing; run tools/bazel build //tools/benchmark")
    return cli


def main() -> int:
    cli = parse_arguments()
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    rows, failures = [], []
    for name in cli.workloads or WORKLOADS:
        print(f"running {name}", file=sys.stderr)
        try:
            row, problems = compare(name, cli)
            rows.append(row)
        except BenchmarkError as failure:
            problems = [str(failure)]
        failures += [f"FAILED {name}: {problem}" for problem in problems]
    hardware = torch.cuda.get_device_name() if cli.device == "cuda" else "CPU"
    print(f"{hardware}, PyTorch {torch.__version__}\n")
    if rows:
        print_table(rows)
    for line in failures:
        print(line)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
