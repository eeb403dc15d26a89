"""Runs the imported workloads in Plait for compare.py, as serve.cc runs the others.

Usage: imported_plait.py DEVICE BATCH_SECONDS AUTOCAST SMALL PLAIT_COMMAND

A request is `ready WORKLOAD`, or one of `time`, `first`, `profile` and `check`, then a workload
and its numerics.
"""

import gc
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import imported_agreement
import torch
from frameworks import Torch
from imported_steps import PlaitStep
from imported_workloads import IMPORTED
from processes import BenchmarkError, Reply
from serving import first_seconds, serve, steady_ms


def release(step: PlaitStep, ops: Torch) -> int | None:
    """The bytes that a call takes of PyTorch, and those that the driver gets back after it."""
    if ops.device != "cuda":
        return None
    gc.collect()
    of_pytorch = ops.steady_bytes(step, [], "eager") or 0
    before = torch.cuda.mem_get_info()[0]
    del step.program
    gc.collect()
    return int(of_pytorch + torch.cuda.mem_get_info()[0] - before)


def profile(step: PlaitStep, command: str, flags: list[str]) -> str:
    """On the real inputs, since the time of a scatter or a sort depends on them."""
    from safetensors.torch import save_file

    with tempfile.TemporaryDirectory() as folder:
        graph, arrays = Path(folder) / "graph.pb", Path(folder) / "inputs.safetensors"
        step.graph.save(graph)
        save_file({name: x.detach().cpu() for name, x in step.inputs_by_name().items()}, arrays)
        words = [command, "run", str(graph), f"--inputs={arrays}", "--profile", *flags]
        done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode:
        raise BenchmarkError(done.stderr)
    steps = done.stdout[done.stdout.index("The steps of") :]  # after the summary of the outputs
    return re.sub(r"/\S*/site-packages/", "", steps)


def main() -> None:
    device, batch_seconds, autocast, small, command = sys.argv[1:]
    ops, is_small = Torch(device, autocast == "True"), small == "True"

    def answer(verb: str, name: str, numerics: str = "") -> Reply:
        if verb == "check":
            return imported_agreement.check(name, numerics, ops, is_small)
        if verb == "ready":
            IMPORTED[name].import_packages()
            return {}
        step = PlaitStep(IMPORTED[name].call(is_small, device), ops, numerics)
        if verb == "profile":
            return {
                "text": profile(step, command, [f"--device={device}", f"--numerics={numerics}"])
            }
        reply: Reply = {"first_s": first_seconds(step, ops.wait)}
        if verb == "time":
            reply["ms"] = steady_ms(step, ops.wait, float(batch_seconds))
            step.program.synchronize()
            reply["peak_bytes"] = release(step, ops)
        return reply

    serve(answer, ops)


if __name__ == "__main__":
    main()
