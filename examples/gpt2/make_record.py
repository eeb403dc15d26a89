"""Prints the loss and gradients of the transformers library's GPT-2, computed in float64.

    python make_record.py --model openai-community/gpt2 > pretrained.txt
    python make_record.py > tiny.txt

Needs torch and transformers. record.h describes the format, and record.cc draws the same numbers.
"""

import argparse
import copy
import zlib
from typing import Any

import numpy as np
import torch
import transformers

SENTENCE = (
    "It is a truth universally acknowledged, that a single man in possession of a good fortune, "
    "must be in want of a wife."
)
PROJECTIONS = 8


def random_bits(name: str, count: int) -> Any:
    """SplitMix64, seeded with the CRC-32 of a tensor's name."""
    steps = np.arange(1, count + 1, dtype=np.uint64)
    bits = np.uint64(zlib.crc32(name.encode())) + steps * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def projections(name: str, tensor: torch.Tensor) -> list[float]:
    values = tensor.detach().double().flatten().numpy()
    bits = random_bits(name, values.size)
    return [np.where(bits & np.uint64(1 << k), values, -values).sum() for k in range(PROJECTIONS)]


def tiny_model() -> Any:
    """Two blocks of two heads, with bytes for tokens and weights that need no file."""
    config = transformers.GPT2Config(
        vocab_size=256,
        n_positions=128,
        n_embd=128,
        n_layer=2,
        n_head=2,
        bos_token_id=0,
        eos_token_id=0,
    )
    model = transformers.GPT2LMHeadModel(config)
    for name, weight in model.transformer.named_parameters():
        steps = (random_bits(name, weight.numel()) >> np.uint64(48)).astype(np.float64)
        is_norm_scale = weight.ndim == 1 and name.endswith(".weight")
        values = (steps / 32768 - 1) * 3 / 16 + is_norm_scale  # exact in float32
        weight.data.copy_(torch.from_numpy(values).view_as(weight))
    return model


def loss_and_gradients(
    model: Any, tokens: torch.Tensor, dtype: torch.dtype
) -> tuple[float, dict[str, torch.Tensor]]:
    """A half `dtype` means autocast."""
    model = copy.deepcopy(model).eval().to(torch.promote_types(dtype, torch.float32))
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        # With `labels`, the model would round its logits to float32.
        logits = model(tokens[None, :-1]).logits[0]
        loss = torch.nn.functional.cross_entropy(logits, tokens[1:])
    loss.backward()
    return loss.item(), {name: p.grad for name, p in model.transformer.named_parameters()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", help="a name on the hub or a folder; by default a tiny model")
    source = parser.parse_args().model
    if source:
        model = transformers.GPT2LMHeadModel.from_pretrained(source)
        tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(source).encode(SENTENCE))
    else:
        model = tiny_model()
        tokens = torch.tensor(list(SENTENCE.encode()))
    loss, gradients = loss_and_gradients(model, tokens, torch.float64)

    print(f"# Made by make_record.py from {source or 'its tiny model'},")
    print(f"# with torch {torch.__version__} and transformers {transformers.__version__}.")
    for dtype in (torch.float32, torch.bfloat16):
        rough_loss, rough = loss_and_gradients(model, tokens, dtype)
        worst = max(
            (rough[name] - exact).norm() / exact.norm() for name, exact in gradients.items()
        )
        print(
            f"# PyTorch's own relative errors on a CPU in {dtype}: "
            f"loss {abs(rough_loss / loss - 1):.1e}, worst gradient {worst:.1e}"
        )
    print("tokens", *tokens.tolist())
    print(f"loss {loss:.10g}")
    for name, weight in model.transformer.named_parameters():
        gradient = gradients[name]
        numbers = [weight.double().norm(), gradient.norm(), *projections(name, gradient)]
        print("tensor", name, weight.ndim, *weight.shape, *(f"{n:.9g}" for n in numbers))


if __name__ == "__main__":
    main()
