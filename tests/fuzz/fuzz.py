"""Fuzzes Plait's readers with libFuzzer, under ASan and UBSan. docs/formats.md says more."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from instrumented_build import ROOT, build_fuzzer

SHORT_RUN_INPUTS = 5000
LIMITS = ["-max_len=16384", "-timeout=20", "-rss_limit_mb=2048", "-len_control=0"]
SUMMARY = re.compile(r"#(\d+)\s+DONE\s+cov: (\d+)")


def fuzz(program: Path, seeds: Path, options: argparse.Namespace) -> bool:
    """Runs the reader that `seeds` is named after, and says whether it came through."""
    reader = seeds.name
    faults = options.cache / "faults"
    faults.mkdir(exist_ok=True)
    flags = [*LIMITS, f"-artifact_prefix={faults}/{reader}-", "-verbosity=1"]
    if options.replay:
        flags.append(str(options.replay))
    elif options.seconds:
        corpus = options.cache / "corpus" / reader
        corpus.mkdir(parents=True, exist_ok=True)
        flags += [f"-max_total_time={options.seconds}", str(corpus), str(seeds)]
    else:
        flags += ["-seed=1", f"-runs={SHORT_RUN_INPUTS}", "-reload=0", str(seeds)]
    settings = {"PLAIT_FUZZ_TARGET": reader, "UBSAN_OPTIONS": "print_stacktrace=1"}
    result = subprocess.run(
        [program, *flags],
        cwd=ROOT,
        env=os.environ | settings,
        stderr=subprocess.PIPE,
        text=True,
        errors="backslashreplace",
    )
    if result.returncode != 0:
        report = [line for line in result.stderr.splitlines() if not line.startswith("#")]
        print(f"{reader}: FAILED", *report, sep="\n", flush=True)
    elif summary := SUMMARY.search(result.stderr):
        print(f"{reader}: no fault in {summary[1]} inputs, {summary[2]} edges reached", flush=True)
    else:
        print(f"{reader}: no fault", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/fuzz", description=__doc__)
    parser.add_argument("readers", nargs="*", help="default: all")
    parser.add_argument("--seconds", type=int, help="search this long for each, keeping a corpus")
    parser.add_argument("--replay", type=os.path.abspath, help="read only this file")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--compiler", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        program = build_fuzzer(options.compiler, options.cache, Path(folder), options.jobs)
        seeds = Path(folder) / "seeds"
        subprocess.run([program, seeds], cwd=ROOT, check=True)
        known = sorted(path.name for path in seeds.iterdir())
        if not set(options.readers) <= set(known):
            parser.error(f"the readers are {', '.join(known)}")
        with ThreadPoolExecutor(options.jobs) as pool:
            runs = pool.map(
                lambda reader: fuzz(program, seeds / reader, options), options.readers or known
            )
            return 0 if all(list(runs)) else 1


if __name__ == "__main__":
    sys.exit(main())
