#!/usr/bin/env python3
"""Runs the workloads in Plait and in its peers, on one device and on the same data.

First it checks Plait's gradients against PyTorch's, several workloads at a time. Then it times one
process at a time. docs/benchmarks.md gives the method. Exits with 1 if Plait fails or disagrees.
Needs PyTorch and NumPy, and JAX for that peer. The imported workloads need the package plait,
transformers and timm.
"""

import argparse
import contextlib
import os
import re
import shlex
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from importlib.util import find_spec
from pathlib import Path

import agreement
import inputs
import torch
from imported_workloads import IMPORTED
from processes import BenchmarkError, Launcher, Reply, Worker
from results import Results, Row, describe, floor_ms
from workloads import WORKLOADS

PEERS = ["eager", "compile", "compile-max", "jax"]
GROUPS = {"native": list(WORKLOADS), "imported": list(IMPORTED)}
BUILT_TOOLS = Path(__file__).resolve().parents[2] / "bazel-bin/tools"
OUT_OF_MEMORY = re.compile("out of memory|ALLOC")


def attempt(worker: Worker, request: str) -> Reply:
    try:
        return worker.ask(request)
    except BenchmarkError as error:
        return {"error": str(error)}


def ask_once(worker: Worker, request: str, first_call_key: str) -> Reply:
    with worker:
        reply = attempt(worker, request)
    return {first_call_key if name == "first_s" else name: value for name, value in reply.items()}


class Benchmark:
    def __init__(self, cli: argparse.Namespace, data: Path) -> None:
        self.cli, self.started = cli, time.monotonic()
        batch_seconds = 0.05 if cli.quick else 0.15
        self.launcher = Launcher(
            cli.binary.resolve(),
            cli.plait_command.resolve(),
            cli.device,
            cli.small,
            not cli.float32,
            data,
            batch_seconds,
            cli.timeout,
        )
        cpu = f"CPU, cores used: {len(os.sched_getaffinity(0))}"
        hardware = torch.cuda.get_device_name() if cli.device == "cuda" else cpu
        command = shlex.join(["tools/benchmark/compare.py", *sys.argv[1:]])
        self.results = Results(hardware, command, {name: Row() for name in cli.workloads})
        # These serve every row whose first call is not timed.
        self.plait, self.eager = self.launcher.plait(), self.launcher.peer("eager")
        self.imported = self.launcher.imported()
        self.tuned: dict[str, Path] = {}  # the caches of `compile-max`, by workload

    def announce(self, name: str, what: str, reply: Reply) -> None:
        elapsed = time.monotonic() - self.started
        print(f"[{elapsed:3.0f} s] {name}, {what}: {describe(reply)}", flush=True)
        self.results.write(self.cli.json, self.cli.markdown)

    def run(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self.plait.stop)
            stack.callback(self.imported.stop)
            stack.callback(self.eager.stop)
            if "eager" in self.cli.peers and not self.cli.skip_timing:
                self.eager.start()
            self.draw_and_check()
            if self.cli.skip_timing:
                return
            if "compile-max" in self.cli.peers:
                self.tune_side_by_side(stack.enter_context(self.empty_caches()))
            for name in self.cli.workloads:
                with self.fresh_workers(name) as fresh:
                    self.time_plait(name, fresh)
                    self.time_peers(name, fresh)

    def peers_of(self, name: str) -> list[str]:
        fastest = (IMPORTED[name] if name in IMPORTED else WORKLOADS[name]).fastest_peer
        named = dict.fromkeys(fastest if peer == "fastest" else peer for peer in self.cli.peers)
        return [peer for peer in named if name not in IMPORTED or peer in IMPORTED[name].peers]

    @contextlib.contextmanager
    def fresh_workers(self, name: str) -> Iterator[dict[str, Worker]]:
        """Those of a row whose first calls are timed. Each is stopped after its one request."""
        with contextlib.ExitStack() as stack:
            caches, peers = stack.enter_context(self.empty_caches()), self.peers_of(name)
            plait = self.launcher.imported if name in IMPORTED else self.launcher.plait
            fresh = {} if self.cli.quick else {x: plait(caches / "plait") for x in ("cold", "warm")}
            fresh |= {
                x: self.launcher.peer(x, caches / x) for x in ("compile", "jax") if x in peers
            }
            if name in self.tuned:
                fresh["compile-max"] = self.launcher.peer("compile-max", self.tuned[name])
            for worker in fresh.values():
                stack.callback(worker.stop)
            # Importing transformers takes seconds. All do it at once, and before any timed section.
            early = [self.imported, *fresh.values()] if name in IMPORTED else []
            early += [self.eager] if "eager" in peers else []
            with ThreadPoolExecutor(len(early) + 1) as starting:
                list(starting.map(lambda worker: attempt(worker, f"ready {name}"), early))
            yield fresh

    def draw_and_check(self) -> None:
        def draw(name: str) -> None:
            if name in IMPORTED:  # Each process makes those from the same seed.
                return
            arguments = WORKLOADS[name].draw(inputs.Source(self.cli.small))
            inputs.save(arguments, self.launcher.data / name)

        def check(name: str) -> dict[str, Reply]:
            drawn[name].result()
            if self.cli.skip_check:
                return {}
            if name in IMPORTED:
                with self.launcher.imported() as worker:
                    return {x: attempt(worker, f"check {name} {x}") for x in self.cli.numerics}
            return agreement.check(name, self.cli.numerics, self.launcher)

        def record(name: str, verdicts: dict[str, Reply]) -> None:
            self.results.rows[name].agreement = verdicts
            for numerics, verdict in verdicts.items():
                self.announce(name, numerics, verdict)

        crowded_out = []
        with ThreadPoolExecutor() as drawing, ThreadPoolExecutor(self.cli.jobs) as checking:
            drawn = {name: drawing.submit(draw, name) for name in self.cli.workloads}
            # The clipped rows take turns, so the first of them starts early.
            first = [name for name in drawn if name in WORKLOADS and WORKLOADS[name].sums_samples][
                :1
            ]
            checks = {
                checking.submit(check, name): name for name in dict.fromkeys([*first, *drawn])
            }
            for done in as_completed(checks):
                record(checks[done], done.result())
                if any(OUT_OF_MEMORY.search(v.get("error", "")) for v in done.result().values()):
                    crowded_out.append(checks[done])
        for name in crowded_out if self.cli.jobs > 1 else []:
            print(f"checking {name} again, alone", flush=True)
            record(name, check(name))

    @contextlib.contextmanager
    def empty_caches(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            yield Path(folder)

    def tune_side_by_side(self, caches: Path) -> None:
        """`compile-max` takes minutes for a row, and leaves most cores and the GPU idle."""

        def tune(name: str) -> None:
            with self.launcher.peer("compile-max", caches / name) as worker:
                reply = attempt(worker, f"tune {name}")
            if "error" in reply:
                self.results.rows[name].peers["compile-max"] = reply
            else:
                self.tuned[name] = caches / name
            self.announce(name, "compile-max is tuned", reply)

        with ThreadPoolExecutor(self.cli.jobs) as tuning:
            list(
                tuning.map(
                    tune, [x for x in self.cli.workloads if "compile-max" in self.peers_of(x)]
                )
            )

    def time_plait(self, name: str, fresh: dict[str, Worker]) -> None:
        row, (first, *others) = self.results.rows[name], self.cli.numerics
        shared = self.imported if name in IMPORTED else self.plait
        if self.cli.quick:
            row.plait[first] = attempt(shared, f"time {name} {first}")
        else:
            row.plait[first] = ask_once(fresh["cold"], f"time {name} {first}", "cold_s")
            if "error" not in row.plait[first]:
                row.plait[first] |= ask_once(fresh["warm"], f"first {name} {first}", "warm_s")
        row.floor_ms = floor_ms(self.results.hardware, row.plait[first])
        self.announce(name, first, row.plait[first])
        for numerics in others:
            row.plait[numerics] = attempt(shared, f"time {name} {numerics}")
            self.announce(name, numerics, row.plait[numerics])
        if self.cli.profile:
            reply = attempt(shared, f"profile {name} {first}")
            with self.cli.profile.open("a") as file:
                print(f"{name}, {first}\n{reply.get('text') or reply['error']}", file=file)

    def time_peers(self, name: str, fresh: dict[str, Worker]) -> None:
        row = self.results.rows[name]
        for peer in self.peers_of(name):
            if peer == "eager":
                row.peers[peer] = attempt(self.eager, f"time {name}")
            elif peer in fresh:
                key = "warm_s" if peer == "compile-max" else "cold_s"
                row.peers[peer] = ask_once(fresh[peer], f"time {name}", key)
            self.announce(name, peer, row.peers[peer])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )

    def add_list(flag: str, choices: list[str], default: list[str], note: str = "") -> None:
        def parse(text: str) -> list[str]:
            names = list(dict.fromkeys(text.split(",")))
            if unknown := [name for name in names if name not in choices]:
                raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not in {', '.join(choices)}")
            return names

        usual = "all" if default == choices else ",".join(default)
        text = f"some of {', '.join(choices)}; by default {usual}{note}"
        parser.add_argument(flag, type=parse, default=default, metavar="A,B", help=text)

    def add_switch(flag: str, text: str) -> None:
        parser.add_argument(flag, action="store_true", help=text)

    add_list("--workloads", [*GROUPS, *WORKLOADS, *IMPORTED], list(GROUPS))
    add_list("--peers", [*PEERS, "fastest", "none"], ["eager"])
    add_list("--numerics", ["relaxed", "exact"], ["relaxed", "exact"], "; ratios are the first's")
    add_switch("--quick", "time shorter batches, and none of Plait's first calls")
    add_switch("--skip-check", "do not compare gradients")
    add_switch("--skip-timing", "only compare gradients")
    add_switch("--small", "use batches of 2 and small models, for a CPU")
    add_switch("--float32", "time and check the workloads without autocast")
    parser.add_argument("--threads", type=int, metavar="N", help="run everything on N cores")
    parser.add_argument("--json", type=Path, metavar="FILE", help="rewritten after each result")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="likewise")
    parser.add_argument(
        "--profile",
        type=Path,
        nargs="?",
        const=Path("/dev/stdout"),
        metavar="FILE",
        help="append the time of each of Plait's steps to FILE, or print it",
    )
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cpu", "cuda"], default=device)
    binary, command = BUILT_TOOLS / "benchmark/benchmark", BUILT_TOOLS / "plait"
    parser.add_argument("--binary", type=Path, default=binary, help="//tools/benchmark")
    parser.add_argument("--plait-command", type=Path, default=command, help="//tools:plait")
    jobs = max(1, min(5, len(os.sched_getaffinity(0)) // 3))
    parser.add_argument("--jobs", type=int, default=jobs, help="rows to check or tune at a time")
    parser.add_argument("--timeout", type=float, default=900, help="seconds for one measurement")
    cli = parser.parse_args()
    cli.workloads = list(
        dict.fromkeys(x for name in cli.workloads for x in GROUPS.get(name, [name]))
    )
    cli.peers = [peer for peer in cli.peers if peer != "none"]
    if cli.jobs < 1:
        parser.error("--jobs must be at least 1")
    if cli.skip_check and cli.skip_timing:
        parser.error("--skip-check and --skip-timing leave nothing to do")
    if cli.device == "cuda" and device != "cuda":
        parser.error("PyTorch sees no GPU")
    cores = len(os.sched_getaffinity(0))
    if cli.threads is not None and not 1 <= cli.threads <= cores:
        parser.error(f"--threads is {cli.threads}, but must be from 1 to {cores} here")
    if WORKLOADS.keys() & cli.workloads and not cli.binary.is_file():
        parser.error(f"{cli.binary} is missing; run tools/bazel build //tools/benchmark")
    if IMPORTED.keys() & cli.workloads:
        if missing := [x for x in ("plait", "transformers", "timm") if not find_spec(x)]:
            parser.error(f"the imported workloads need {missing[0]}; or give --workloads native")
        if cli.profile and not cli.plait_command.is_file():
            parser.error(f"{cli.plait_command} is missing; run tools/bazel build //tools:plait")
    for path in filter(None, (cli.json, cli.markdown, cli.profile)):
        if not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent} for {path.name}")
    return cli


def use_cores(count: int) -> None:
    """The workers inherit this. Plait starts a thread for each core that it may use."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(count)
    torch.set_num_threads(count)


def main() -> int:
    cli = parse_arguments()
    if cli.threads:
        use_cores(cli.threads)
    with tempfile.TemporaryDirectory() as data:
        benchmark = Benchmark(cli, Path(data))
        benchmark.run()
    print(f"\n{benchmark.results.markdown()}", end="")
    return 1 if benchmark.results.failures() else 0


if __name__ == "__main__":
    sys.exit(main())
