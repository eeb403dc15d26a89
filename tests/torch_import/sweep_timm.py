"""Compares imports with PyTorch on the smallest model of each of timm's families.

    python tests/torch_import/sweep_timm.py [PATTERN]

model_sweep.py says when a model holds. These are too large for the reference, and run on the CPU.
"""

import contextlib
import functools
import re
import sys
import warnings
from typing import Any

import timm
import torch
from model_sweep import sweep
from verdicts import HELD, WRONG, report

CLASSES = 5
MAX_WEIGHTS = 200_000_000  # A larger model gets two blocks, or its gradients would fill the memory.
SIDES = (64, 96, 128)  # Fewer pixels are tried before the model's own number.


def weights_of(name: str) -> int:
    try:
        with torch.device("meta"):
            return sum(x.numel() for x in timm.create_model(name).parameters())
    except Exception:  # It reads a value while it is made.
        return sys.maxsize


def smallest(family: str) -> str:
    return str(min(timm.list_models(module=family), key=weights_of))


def model_for(name: str, side: int) -> Any:
    options = {"depth": 2} if MAX_WEIGHTS < weights_of(name) < sys.maxsize else {}
    try:
        return timm.create_model(name, num_classes=CLASSES, img_size=side, **options)
    except TypeError:  # It takes images of any size.
        return timm.create_model(name, num_classes=CLASSES, **options)


def example(name: str, dtype: Any) -> tuple[Any, Any, Any]:
    own = timm.get_pretrained_cfg(name, allow_unregistered=True)
    for side in (*SIDES, own.input_size[-1] if own else 224):
        images = torch.randn(2, 3, side, side).to(dtype)
        with contextlib.suppress(Exception), torch.no_grad():
            model = model_for(name, side).eval()
            for weight in model.parameters():  # Blocks that start as the identity would hide.
                weight.add_(torch.randn_like(weight), alpha=0.02)
            model.to(dtype)(images)
            return model, images, torch.tensor([1, 3])
    raise ValueError("it runs at no size")


def loss(model: Any, images: Any, labels: Any) -> Any:
    return torch.nn.functional.cross_entropy(model(images), labels)


def verdict_for(name: str) -> tuple[str, str]:
    # On a batch of 1 that is permuted, the gradient of PyTorch's batch norm on the CPU is wrong.
    verdict = sweep(loss, functools.partial(example, name, torch.float32), "cpu", copies=2)
    if verdict[0] == WRONG:  # Rounding may have flipped a ReLU.
        exact = sweep(loss, functools.partial(example, name, torch.float64), "cpu", copies=2)
        return (HELD, "in float64") if exact[0] == HELD else verdict
    return verdict


def main(pattern: str = ".*") -> int:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    families = [each for each in timm.list_modules() if re.fullmatch(pattern, each)]
    return report(
        (f"{family}/{name}", *verdict_for(name))
        for family in sorted(families)
        for name in [smallest(family)]
    )


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
