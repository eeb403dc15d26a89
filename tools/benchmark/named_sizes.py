#!/usr/bin/env python3
"""Times DistilBERT's clipped gradient on batches of 0 to 64 texts of 8 to 512 tokens.

The sizes are uniform, and the weights random. Each contender has a process of its own and empty
kernel caches, and its time includes importing the model and compiling. Plait's one program is then
compared with static graphs. The exit status is 1 if its error is twice theirs, against f32.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers
from processes import CACHE_VARIABLES
from serving import steady_ms
from torch import Tensor, nn

import plait

LARGEST, SHORTEST, LONGEST = 64, 8, 512
MAX_NORM = 1.0

Step = Callable[[Tensor, Tensor, Tensor], Any]


def loss(model: Any, ids: Tensor, mask: Tensor, label: Tensor) -> Tensor:
    logits = model(input_ids=ids[None], attention_mask=mask[None]).logits
    return nn.functional.cross_entropy(logits, label[None])


def batch_of(size: int, length: int) -> tuple[Tensor, Tensor, Tensor]:
    with torch.device("cuda"):
        mask = (torch.arange(length) < torch.randint(SHORTEST, length + 1, (size, 1))).long()
        return torch.randint(1, 30000, mask.shape) * mask, mask, torch.randint(2, (size,))


def sized_graph(model: nn.Module, half: bool = True) -> plait.Graph:
    length = {0: plait.Dim("t", min=SHORTEST, max=LONGEST)}
    example = (x[0] for x in batch_of(1, SHORTEST))
    one = plait.from_torch(loss, model, *example, dims={"ids": length, "mask": length})
    one = one.autocast("bf16") if half else one
    return one.clipped_grad(plait.Dim("n", max=LARGEST), MAX_NORM)


def step_of(graph: plait.Graph, model: nn.Module) -> Step:
    return partial(graph.compile("cuda", defer_errors=True), model)


def named(model: nn.Module) -> Step:
    return step_of(sized_graph(model), model)


def padded(model: nn.Module) -> Step:
    """It is spared the padding itself."""
    batch = batch_of(LARGEST, LONGEST)
    one = plait.from_torch(loss, model, *(x[0] for x in batch))
    step = step_of(one.autocast("bf16").clipped_grad(LARGEST, MAX_NORM), model)
    return lambda *_: step(*batch)


def opacus(mode: str, model: nn.Module) -> Step:
    import opacus

    private, optimizer, *rest = opacus.PrivacyEngine().make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), 0),
        criterion=nn.CrossEntropyLoss(),
        data_loader=torch.utils.data.DataLoader(range(LARGEST), LARGEST),
        noise_multiplier=0,
        max_grad_norm=MAX_NORM,
        poisson_sampling=False,
        grad_sample_mode=mode,
    )
    criterion = rest[0] if mode == "ghost" else nn.CrossEntropyLoss()

    def step(ids: Tensor, mask: Tensor, labels: Tensor) -> None:
        if not len(ids):
            return
        optimizer.zero_grad()
        # Opacus needs the batch axis in every layer's input.
        positions = torch.arange(ids.shape[1], device="cuda").repeat(len(ids), 1)
        with torch.autocast("cuda", torch.bfloat16):
            logits = private(input_ids=ids, attention_mask=mask, position_ids=positions).logits
        criterion(logits.float(), labels).backward()
        if mode == "hooks":
            optimizer.clip_and_accumulate()

    return step


def compiled(model: nn.Module) -> Step:
    weights = {name: x.detach() for name, x in model.named_parameters()}

    def of_weights(weights: Any, *example: Tensor) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            return loss(lambda **x: torch.func.functional_call(model, weights, (), x), *example)

    def clipped(*batch: Tensor) -> list[Tensor]:
        each = torch.func.vmap(torch.func.grad(of_weights), (None, 0, 0, 0))(weights, *batch)
        norms = torch.stack([g.flatten(1).square().sum(1) for g in each.values()]).sum(0).sqrt()
        return [torch.tensordot((MAX_NORM / norms).clamp(max=1), g, 1) for g in each.values()]

    step = torch.compile(clipped, dynamic=True)
    return lambda *batch: step(*batch) if len(batch[0]) else None


CONTENDERS: dict[str, Callable[[nn.Module], Step]] = {
    "named": named,
    "padded": padded,
    "opacus_ghost": partial(opacus, "ghost"),
    "opacus_hooks": partial(opacus, "hooks"),
    "torch_compile": compiled,
}


def free_mib() -> int:
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return int(torch.cuda.mem_get_info()[0]) >> 20


def compare_with_static(step: Step, model: nn.Module, sizes: list[tuple[int, int]]) -> bool:
    def timed(call: Callable[[], Any]) -> tuple[Tensor, float]:
        gradient = torch.cat([g.flatten() for g in call()["grad.model"].values()])
        return gradient, steady_ms(call, lambda _: torch.cuda.synchronize(), 0)

    graph, exact = sized_graph(model), step_of(sized_graph(model, half=False), model)
    batches = [batch_of(*each) for each in sizes]
    ratios, totals, agrees = [], [0.0, 0.0], True
    # First, since compiling the static graphs gives the plans in the background more time.
    for batch, (ours, own_ms) in zip(
        batches, [timed(partial(step, *x)) for x in batches], strict=True
    ):
        size, length = batch[0].shape
        theirs, static_ms = timed(
            partial(step_of(graph.specialize(n=size, t=length), model), *batch)
        )
        truth = torch.cat([g.flatten() for g in exact(*batch)["grad.model"].values()])
        errors = [float((x - truth).norm() / truth.norm().clamp(min=1e-30)) for x in (ours, theirs)]
        agrees &= errors[0] <= 2 * errors[1]
        ratios.append(own_ms / static_ms)
        totals = [totals[0] + own_ms, totals[1] + static_ms]
        print(
            f"  {size:2} x {length:3}: {own_ms:5.2f} ms, static {static_ms:5.2f} ms; "
            f"from f32 {errors[0]:.1e}, static {errors[1]:.1e}"
        )
    mean = sum(ratios) / len(ratios)
    print(f"  warm over static: {totals[0] / totals[1]:.2f} in all, {mean:.2f} on average")
    return agrees


def run(cli: argparse.Namespace) -> int:
    torch.manual_seed(0)
    config = transformers.DistilBertConfig(dropout=0, attention_dropout=0, seq_classif_dropout=0)
    model = transformers.DistilBertForSequenceClassification(config).cuda().train()
    draw = random.Random(cli.seed).randint
    sizes = [(draw(0, LARGEST), draw(SHORTEST, LONGEST)) for _ in range(cli.steps)]
    batches = [batch_of(*each) for each in sizes]
    free, start = free_mib(), time.perf_counter()
    step, done = CONTENDERS[cli.only](model), 0
    while done < len(batches) and time.perf_counter() - start < cli.patience:
        step(*batches[done])
        done += 1
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    print(f"{cli.only}: {done} steps in {seconds:.1f} s, {free - free_mib()} MiB", flush=True)
    if cli.only != "named" or not cli.compared:
        return 0
    return int(not compare_with_static(step, model, sizes[-cli.compared :]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contenders", nargs="*", default=list(CONTENDERS), help="default: all")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--compared", type=int, default=20, help="static graphs, of the last steps")
    parser.add_argument("--patience", type=float, default=300, help="seconds for each contender")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=CONTENDERS, help=argparse.SUPPRESS)
    cli = parser.parse_args()
    if cli.only:
        return run(cli)
    status = 0
    for name in cli.contenders:
        with tempfile.TemporaryDirectory() as caches:
            environment = os.environ | {key: f"{caches}/{key}" for key in CACHE_VARIABLES}
            command = [sys.executable, *sys.argv, "--only", name]
            status |= subprocess.run(command, env=environment, check=False).returncode != 0
    return status


if __name__ == "__main__":
    sys.exit(main())
