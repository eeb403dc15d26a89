#!/usr/bin/env python3
"""Times one program with a named batch size against static ones: DistilBERT's clipped gradient.

The batches have 0 to 64 texts of 128 tokens, and the weights are random. The exit status is 1 if a
result is over 3% from the static graph's.
"""

import random
import sys
import time
from functools import partial

import torch
import transformers
from serving import steady_ms
from torch import Tensor, nn

import plait

LARGEST, LENGTH, STEPS = 64, 128, 1000
COMPARED = (5, 19, 33, 47, 61)
TOLERANCE = 0.03


def loss(model: nn.Module, ids: Tensor, mask: Tensor, label: Tensor) -> Tensor:
    result: Tensor = model(input_ids=ids[None], attention_mask=mask[None], labels=label[None]).loss
    return result


def main() -> int:
    torch.manual_seed(0)
    model = transformers.DistilBertForSequenceClassification(transformers.DistilBertConfig())
    model = model.cuda().eval()
    lengths = torch.randint(8, LENGTH, (LARGEST, 1))
    columns = (
        torch.randint(model.config.vocab_size, (LARGEST, LENGTH)).cuda(),
        (torch.arange(LENGTH) < lengths).long().cuda(),
        torch.randint(2, (LARGEST,)).cuda(),
    )
    one = plait.from_torch(loss, model, *(x[0] for x in columns)).autocast("bf16")

    def call(program: plait.Program, size: int) -> plait.Outputs:
        outputs: plait.Outputs = program(model, *(x[:size] for x in columns))
        return outputs

    def compiled(size: int | plait.Dim) -> plait.Program:
        return one.clipped_grad(size, 1.0).compile("cuda", defer_errors=True)

    def whole_run(size: int | plait.Dim, batches: list[int]) -> tuple[plait.Program, str]:
        torch.cuda.empty_cache()
        free, start = torch.cuda.mem_get_info()[0], time.perf_counter()
        program = compiled(size)
        for batch in batches:
            call(program, batch)
        program.synchronize()
        seconds = time.perf_counter() - start
        torch.cuda.empty_cache()
        return program, f"{seconds:.1f} s, {(free - torch.cuda.mem_get_info()[0]) >> 20} MiB"

    call(compiled(2), 2)  # Loads the libraries.
    batches = random.Random(0).choices(range(LARGEST + 1), k=STEPS)
    print(f"{STEPS} steps padded to {LARGEST}:", whole_run(LARGEST, [LARGEST] * STEPS)[1])
    sized, figures = whole_run(plait.Dim("n", max=LARGEST), batches)
    print(f"{STEPS} steps with a named size:", figures, flush=True)
    distances = []
    for size in COMPARED:
        steps = [partial(call, program, size) for program in (sized, compiled(size))]
        actual, expected = (
            torch.cat([g.flatten() for g in s()["grad.model"].values()]) for s in steps
        )
        distances.append(float((actual - expected).norm() / expected.norm()))
        named, static = (steady_ms(s, lambda _: torch.cuda.synchronize(), 0.02) for s in steps)
        print(f"{size:3}: {named:.2f} ms, static {static:.2f} ms, distance {distances[-1]:.1e}")
    return int(not all(distance <= TOLERANCE for distance in distances))


if __name__ == "__main__":
    sys.exit(main())
