"""What the workers in Python share: answering compare.py, and timing calls."""

import gc
import json
import os
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

import inputs
from frameworks import Jax, Torch
from processes import Reply

Wait = Callable[[Any], Any]  # for a result


def _seconds_per_call(step: Callable[[], Any], wait: Wait, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls - 1):
        step()  # each result is dropped before the next call
    wait(step())
    return (time.perf_counter() - start) / calls


def first_seconds(step: Callable[[], Any], wait: Wait) -> float:
    wait(None)
    return _seconds_per_call(step, wait, 1)


def steady_ms(step: Callable[[], Any], wait: Wait, batch_seconds: float) -> float:
    _seconds_per_call(step, wait, 3)
    calls = max(1, min(2000, int(batch_seconds / _seconds_per_call(step, wait, 3))))
    return 1e3 * statistics.median(_seconds_per_call(step, wait, calls) for _ in range(7))


def serve(answer: Callable[..., Reply], ops: Torch | Jax) -> None:
    """Gives `answer` the words of each line on stdin, and prints its reply as a line of JSON."""
    # Whatever the frameworks print must stay out of the replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    ops.wait(ops.put(inputs.Source(small=True).normal(1)))  # opens the device
    for request in sys.stdin:
        try:
            reply = answer(*request.split())
        except Exception as error:
            reply = {"error": "".join(traceback.format_exception_only(error))}
        gc.collect()
        ops.free_memory()
        print(json.dumps(reply), file=replies, flush=True)
