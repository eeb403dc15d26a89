#!/usr/bin/env python3
"""Times `clipped_grad` of imported models against their ordinary gradient, in bf16.

Both run under default numerics, with random weights. The exit status is 1 if the clipped sum is
over 3% from the one that makes each example's gradient in full.
"""

import argparse
import gc
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
import transformers
from serving import steady_ms
from torch import Tensor, nn

import plait

TOLERANCE = 0.03
IN_FULL = ["per_sample_norms", "per_sample_sums"]


@dataclass(frozen=True)
class Row:
    model: Callable[[], nn.Module]
    loss: Callable[..., Tensor]  # of the model and a batch
    batch: Callable[[], tuple[Tensor, ...]]


def gpt2() -> nn.Module:
    return transformers.GPT2LMHeadModel(transformers.GPT2Config())


def llama_with_lora() -> nn.Module:
    import peft

    config = transformers.LlamaConfig(
        hidden_size=2048, intermediate_size=8192, num_key_value_heads=8, num_hidden_layers=4
    )
    lora = peft.LoraConfig(r=16, target_modules="all-linear", init_lora_weights=False)
    return peft.get_peft_model(transformers.LlamaForCausalLM(config), lora)


def resnet50() -> nn.Module:
    import torchvision

    return torchvision.models.resnet50(norm_layer=partial(nn.GroupNorm, 32))


def text(model: Callable[[], nn.Module], examples: int, tokens: int) -> Row:
    return Row(
        model,
        lambda model, ids: model(input_ids=ids, labels=ids, use_cache=False).loss,
        lambda: (torch.randint(32000, (examples, tokens)),),
    )


ROWS = {
    "gpt2": text(gpt2, 32, 128),
    "gpt2_1024": text(gpt2, 8, 1024),
    "lora": text(llama_with_lora, 16, 256),
    "resnet50": Row(
        resnet50,
        lambda model, x, y: F.cross_entropy(model(x), y),
        lambda: (torch.randn(64, 3, 224, 224), torch.randint(1000, (64,))),
    ),
}


def compare(name: str, folder: Path | None) -> bool:
    row = ROWS[name]
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model, batch = row.model().eval(), row.batch()
    ordinary = plait.from_torch(lambda model, batch: row.loss(model, *batch), model, batch)
    example = plait.from_torch(
        lambda model, batch: row.loss(model, *(x[None] for x in batch)),
        model,
        tuple(x[0] for x in batch),
    )
    graphs = {
        "ordinary": ordinary.autocast("bf16").grad(),
        "clipped": example.autocast("bf16").clipped_grad(len(batch[0]), 1.0),
    }
    if folder:
        for kind, graph in graphs.items():
            graph.save(folder / f"{name}_{kind}.pb")
        return True

    def total(program: plait.Program) -> Tensor:
        return torch.cat([g.flatten() for g in program(model, batch)["grad.model"].values()])

    def measure(graph: plait.Graph) -> tuple[float, int]:
        """The bytes are PyTorch's during a call, and those that the driver gets back after it."""
        step = partial(graph.compile("cuda", defer_errors=True), model, batch)
        torch.cuda.reset_peak_memory_stats()
        ms = steady_ms(step, lambda _: torch.cuda.synchronize(), 0.1)
        free = torch.cuda.mem_get_info()[0]
        del step
        gc.collect()
        return ms, torch.cuda.max_memory_allocated() + torch.cuda.mem_get_info()[0] - free

    (plain, plain_bytes), (clipped, clipped_bytes) = map(measure, graphs.values())
    actual, expected = (
        total(graphs["clipped"].compile("cuda", disable=off)) for off in ([], IN_FULL)
    )
    distance = float((actual - expected).norm() / expected.norm())
    print(
        f"{name:10}{clipped:7.2f} ms, ordinary{plain:7.2f} ms, throughput {plain / clipped:.2f},",
        f"memory {clipped_bytes / plain_bytes:.2f}, distance {distance:.1e}",
        flush=True,
    )
    return distance <= TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--save", type=Path, help="only write the graphs to this folder")
    cli = parser.parse_args()
    agreed = [compare(name, cli.save) for name in cli.rows]
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
