#!/usr/bin/env python3
"""Times what a call from Python costs the host, on tensors so small that little else counts.

Each figure is the median of single calls on an idle device, until the results are dropped. On a GPU
that is the time to queue the run. On the CPU it includes the run. PyTorch's share, for the
results' tensors, is timed apart.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

import plait

Case = tuple[str, plait.Graph, tuple[Any, ...]]  # a title, a graph and its arguments
TENSORS = 150


def doublings() -> Iterator[Case]:
    def double(xs: Any) -> Any:
        return [x + x for x in (xs.values() if isinstance(xs, dict) else xs)]

    xs = [torch.ones(4, 4) for _ in range(TENSORS)]
    by_name = {f"x{index}": x for index, x in enumerate(xs)}
    yield "1 tensor in and out", plait.from_torch(double, xs[:1]), (xs[:1],)
    yield f"{TENSORS} in a list", plait.from_torch(double, xs), (xs,)
    yield f"{TENSORS} in a dict", plait.from_torch(double, by_name), (by_name,)
    yield f"{TENSORS} as arguments", plait.from_torch(double, xs), tuple(xs)


def models() -> Iterator[Case]:
    """With a dict in its place, a call neither checks nor updates the module."""
    import timm
    import transformers

    config = transformers.GPT2Config(
        n_embd=4, n_head=1, n_positions=2, vocab_size=4, bos_token_id=0, eos_token_id=0
    )
    gpt2, ids = transformers.GPT2LMHeadModel(config).eval(), torch.zeros(1, 2, dtype=torch.long)
    graph = plait.from_torch(lambda model, ids: model(ids, labels=ids).loss, gpt2, ids).grad()
    yield "GPT-2's gradient", graph, (gpt2, ids)
    yield "  from a state_dict", graph, (gpt2.state_dict(), ids)

    resnet = timm.create_model("resnet50", channels=(1, 1, 1, 1), num_classes=1).train()
    images = torch.randn(2, 3, 4, 4)
    graph = plait.from_torch(lambda model, images: model(images).sum(), resnet, images).grad()
    yield "ResNet-50's gradient", graph, (resnet, images)
    yield "  from a state_dict", graph, (resnet.state_dict(), images)


def median_ms(call: Callable[[], Any], wait: Callable[[], None], calls: int) -> float:
    def seconds() -> float:
        wait()
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return 1e3 * statistics.median(seconds() for _ in range(calls))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--calls", type=int, default=300)
    parser.add_argument("--no-models", action="store_true", help="need no timm or transformers")
    cli = parser.parse_args()
    groups: list[Callable[[], Iterator[Case]]] = [doublings, *([] if cli.no_models else [models])]
    with torch.device(cli.device):
        cases = [case for group in groups for case in group()]
    for title, graph, arguments in cases:
        program = graph.compile(cli.device, threads=1, defer_errors=True)
        total = median_ms(partial(program, *arguments), program.synchronize, cli.calls)
        runs = program._tensor_runs
        allocate = runs.results_on_gpu if program.device != "cpu" else runs.results_on_host
        types = program._result_types([])
        share = median_ms(partial(allocate, types), program.synchronize, cli.calls)
        print(f"{title:24}{total:7.3f} ms, {share:.3f} to make and drop the results", flush=True)


if __name__ == "__main__":
    main()
