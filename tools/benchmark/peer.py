"""Times workloads in one peer for compare.py.

Usage: peer.py PEER DEVICE DATA BATCH_SECONDS AUTOCAST, where AUTOCAST is True or False.

A request is a line on stdin: `ready`, `time WORKLOAD`, or `tune WORKLOAD`, which only fills the
caches. A reply is a line of JSON.
"""

import gc
import json
import math
import os
import statistics
import sys
import time
import traceback
import warnings
from pathlib import Path
from typing import Any

import inputs
from frameworks import Function, Jax, Torch
from workloads import WORKLOADS


def prepare(ops: Torch | Jax, peer: str, folder: Path) -> tuple[Function, list[Any]]:
    args = inputs.load(folder, ops.put)
    leaves = list(inputs.flatten(args, "").values())
    fn = ops.prepare(WORKLOADS[folder.name].program(ops), peer, leaves)
    ops.wait(args)
    return fn, args


def tune(ops: Torch, peer: str, folder: Path) -> None:
    ops.take_turns_in_tuning(folder.with_name("tuning.lock"))
    fn, args = prepare(ops, peer, folder)
    ops.wait(fn(*args))


def measure(ops: Torch | Jax, peer: str, folder: Path, batch_seconds: float) -> dict[str, Any]:
    fn, args = prepare(ops, peer, folder)

    def seconds_per_call(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls - 1):
            fn(*args)  # each result is dropped before the next call
        ops.wait(fn(*args))
        return (time.perf_counter() - start) / calls

    first = seconds_per_call(1)
    seconds_per_call(3)
    calls = max(1, min(2000, int(batch_seconds / seconds_per_call(3))))
    ms = 1e3 * statistics.median(seconds_per_call(calls) for _ in range(7))
    peak = ops.steady_bytes(fn, args, peer)
    # All peers get the same inputs, so this shows that they compute the same thing.
    norm = math.sqrt(sum(float((g * g).sum()) for g in inputs.flatten(fn(*args), "").values()))
    return {"ms": ms, "first_s": first, "peak_bytes": peak, "norm": norm, "version": ops.version}


def main() -> None:
    peer, device, data, batch_seconds, autocast = sys.argv[1:]
    # Whatever the frameworks print must stay out of the replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    warnings.filterwarnings("ignore", "There is a performance drop")
    ops = (Jax if peer == "jax" else Torch)(device, autocast == "True")
    ops.wait(ops.put(inputs.Source(small=True).normal(1)))  # opens the device
    for request in sys.stdin:
        reply: dict[str, Any] = {}
        try:
            if request.startswith("time "):
                reply = measure(ops, peer, Path(data) / request.split()[1], float(batch_seconds))
            elif request.startswith("tune ") and isinstance(ops, Torch):
                tune(ops, peer, Path(data) / request.split()[1])
        except Exception as error:
            reply = {"error": "".join(traceback.format_exception_only(error))}
        gc.collect()
        ops.free_memory()
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
