#!/usr/bin/env python3
"""Tunes autocast for the gradient of the pretrained ViT, and tries each policy on other inputs.

It writes the policies to FOLDER, with the model's graph for each of two batch sizes. Those need no
weights, so any GPU can time them:

  plait run FOLDER/vit64.pb --passes @FOLDER/chosen.txt --passes grad --random-inputs --profile
"""

import argparse
import math
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from transformers import ViTConfig, ViTForImageClassification

import plait


def loss(model: Any, images: Any, labels: Any) -> Any:
    return model(pixel_values=images, labels=labels).loss


def batch(size: int, device: str) -> tuple[Any, Any]:
    return torch.randn(size, 3, 224, 224).to(device), torch.randint(1000, (size,)).to(device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tolerance", type=float, default=0.03)
    parser.add_argument("--samples", type=int, default=8)
    parser.add_argument("--unseen", type=int, default=32)
    parser.add_argument("--curve-points", type=int, default=6)
    parser.add_argument("--random-weights", action="store_true", help="only to time the search")
    options = parser.parse_args()

    torch.manual_seed(0)
    if options.random_weights:
        model = ViTForImageClassification(ViTConfig(num_labels=1000))
    else:
        model = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    model = model.eval().to(options.device)
    options.folder.mkdir(parents=True, exist_ok=True)
    for size in (64, 2):
        graph = plait.from_torch(loss, model, *batch(size, options.device)).bind(model=model)
        graph.save(options.folder / f"vit{size}.pb")

    samples = [batch(2, options.device) for _ in range(options.samples)]
    start = time.perf_counter()
    tuning = plait.tune(
        graph, samples, options.tolerance, then="grad", curve_points=options.curve_points
    )
    print(f"{tuning}\nThe search took {time.perf_counter() - start:.0f} s.", flush=True)
    tuning.chosen.save(options.folder / "chosen.txt")

    exact = graph.grad().compile()
    programs = []
    for position, point in enumerate(tuning.curve):
        point.save(options.folder / f"curve{position}.txt")
        programs.append(graph.autocast(point.dtype, policy=point.policy).grad().compile())
    errors: list[list[float]] = [[] for _ in programs]
    for _ in range(options.unseen):
        unseen = batch(2, options.device)
        expected = exact(*unseen)
        whole = sum(float(g.double().square().sum()) for g in expected)
        for program, found in zip(programs, errors, strict=True):
            pairs = zip(program(*unseen), expected, strict=True)
            squares = sum(float((a - b).square().sum()) for a, b in pairs)
            found.append(math.sqrt(squares / whole))
    print(f"\nOn {options.unseen} other batches: policy, median, worst, above the tolerance")
    for position, found in enumerate(errors):
        above = sum(error > options.tolerance for error in found)
        print(f"curve{position}  {statistics.median(found):.4f}  {max(found):.4f}  {above}")


if __name__ == "__main__":
    main()
