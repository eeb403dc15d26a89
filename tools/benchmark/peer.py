"""Times workloads in one peer for compare.py.

Usage: peer.py PEER DEVICE DATA BATCH_SECONDS AUTOCAST SMALL, where the last two are True or False.

A request is `ready`, `time` or `tune`, which only fills the caches, and then a workload.
"""

import math
import sys
import warnings
from pathlib import Path
from typing import Any

import inputs
from frameworks import Function, Jax, Torch
from processes import Reply
from serving import first_seconds, serve, steady_ms
from workloads import WORKLOADS


def prepare(ops: Torch | Jax, peer: str, folder: Path) -> tuple[Function, list[Any]]:
    args = inputs.load(folder, ops.put)
    leaves = list(inputs.flatten(args, "").values())
    fn = ops.prepare(WORKLOADS[folder.name].program(ops), peer, leaves)
    ops.wait(args)
    return fn, args


def prepare_imported(ops: Any, peer: str, name: str, small: bool) -> tuple[Function, list[Any]]:
    from imported_steps import pytorch_step  # JAX's process does without PyTorch.
    from imported_workloads import IMPORTED

    ops.torch.backends.cudnn.benchmark = True
    return pytorch_step(IMPORTED[name].call(small, ops.device), ops, peer), []


def measure(ops: Torch | Jax, peer: str, fn: Function, args: list[Any], seconds: float) -> Reply:
    def step() -> Any:
        return fn(*args)

    first = first_seconds(step, ops.wait)
    ms = steady_ms(step, ops.wait, seconds)
    peak = ops.steady_bytes(fn, args, peer)
    # All peers get the same inputs, so this shows that they compute the same thing.
    norm = math.sqrt(sum(float((g * g).sum()) for g in inputs.flatten(step(), "").values()))
    return {"ms": ms, "first_s": first, "peak_bytes": peak, "norm": norm, "version": ops.version}


def main() -> None:
    peer, device, data, batch_seconds, autocast, small = sys.argv[1:]
    warnings.filterwarnings("ignore", "There is a performance drop")
    ops = (Jax if peer == "jax" else Torch)(device, autocast == "True")

    def answer(verb: str, name: str) -> Reply:
        if verb == "ready":
            if name not in WORKLOADS:
                from imported_workloads import IMPORTED

                IMPORTED[name].import_packages()
            return {}
        if name in WORKLOADS:
            fn, args = prepare(ops, peer, Path(data) / name)
        else:
            fn, args = prepare_imported(ops, peer, name, small == "True")
        if verb == "time":
            return measure(ops, peer, fn, args, float(batch_seconds))
        assert isinstance(ops, Torch)
        ops.take_turns_in_tuning(Path(data) / "tuning.lock")
        ops.wait(fn(*args))
        return {}

    serve(answer, ops)


if __name__ == "__main__":
    main()
