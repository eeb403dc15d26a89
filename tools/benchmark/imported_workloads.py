"""Workloads as PyTorch's users write them, which Plait gets through `from_torch`.

Each is made on PyTorch's default device, with random weights. `small` gives one that fits a CPU.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from frameworks import Function, Tensor
from torch.nn import functional
from workloads import PIECEWISE_BOUND, SMOOTH_BOUND

# A function, and its arguments. If the first is a module, the function is a loss to differentiate.
Call = tuple[Function, list[Any]]

_TOKENS_USED = 50


def llama(small: bool) -> Call:
    import transformers

    config = transformers.LlamaConfig(
        hidden_size=32 if small else 2048,
        intermediate_size=64 if small else 8192,
        num_attention_heads=4 if small else 32,
        num_key_value_heads=2 if small else 8,
        num_hidden_layers=1 if small else 4,
        vocab_size=_TOKENS_USED if small else 32000,
    )

    def loss(model: Any, ids: Tensor) -> Tensor:
        return model(input_ids=ids, labels=ids, use_cache=False).loss

    ids = torch.randint(_TOKENS_USED, (2, 8) if small else (4, 1024))
    return loss, [transformers.LlamaForCausalLM(config).eval(), ids]


def bert(small: bool) -> Call:
    """As it is fine-tuned: with padding, and with dropout on."""
    import transformers

    config = transformers.BertConfig(
        hidden_size=32 if small else 768,
        intermediate_size=64 if small else 3072,
        num_attention_heads=4 if small else 12,
        num_hidden_layers=1 if small else 6,
        vocab_size=_TOKENS_USED if small else 30522,
    )

    def loss(model: Any, ids: Tensor, mask: Tensor, labels: Tensor) -> Tensor:
        return model(input_ids=ids, attention_mask=mask, labels=labels).loss

    size, length = (2, 8) if small else (16, 512)
    mask = torch.arange(length) < torch.randint(length // 2, length + 1, (size, 1))
    ids, labels = torch.randint(_TOKENS_USED, mask.shape), torch.zeros(size, dtype=torch.long)
    model = transformers.BertForSequenceClassification(config).train()
    return loss, [model, ids, mask.long(), labels]


def _classifier(name: str, small: bool, **options: Any) -> Call:
    import timm

    def loss(model: Any, images: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(model(images), labels)

    size, side = (2, 64) if small else (64, 224)
    images, labels = torch.randn(size, 3, side, side), torch.zeros(size, dtype=torch.long)
    return loss, [timm.create_model(name, **options).train(), images, labels]


def resnet50(small: bool) -> Call:
    smaller = {"layers": (1, 1, 1, 1), "channels": (8, 8, 16, 16), "num_classes": 10}
    return _classifier("resnet50", small, **smaller if small else {})


def convnext(small: bool) -> Call:
    smaller = {"depths": (1, 1, 1, 1), "dims": (8, 8, 16, 16), "num_classes": 10}
    return _classifier("convnext_tiny", small, **smaller if small else {"depths": (2, 2, 4, 2)})


def forces(small: bool) -> Call:
    """The gradient, by its first weight, of a loss on a message-passing potential's forces."""
    atoms, edges, width = (5, 12, 8) if small else (4096, 131072, 128)

    def energy(positions: Tensor, weights: list[Tensor], to: Tensor, of: Tensor) -> Tensor:
        distances = ((positions[to] - positions[of]).square().sum(-1, keepdim=True) + 1e-2).sqrt()
        centres = torch.linspace(0, 4, width, device=positions.device)
        basis, features = torch.exp(-((distances - centres) ** 2)), distances.new_ones(atoms, width)
        for radial, update in zip(weights[::2], weights[1::2], strict=True):
            messages = features[of] * functional.silu(basis @ radial)
            received = torch.zeros_like(features).index_add(0, to, messages)
            features = features + functional.silu(received @ update / 32)
        return features.sum()

    def gradient(weights: list[Tensor], positions: Tensor, to: Tensor, of: Tensor) -> Tensor:
        def loss(weights: list[Tensor]) -> Tensor:
            return torch.func.grad(energy)(positions, weights, to, of).square().mean()

        return torch.func.grad(loss)(weights)[0]

    weights = [torch.randn(width, width) / width**0.5 for _ in range(6)]
    ends = [torch.randint(atoms, (edges,)) for _ in range(2)]
    return gradient, [weights, torch.randn(atoms, 3), *ends]


def lstm(small: bool) -> Call:
    def loss(model: Any, x: Tensor) -> Tensor:
        # A mean over all elements would underflow in the f16 that cuDNN gets under autocast.
        return model(x)[0].float().square().sum() / len(x)

    size, length, width = (2, 3, 8) if small else (64, 128, 512)
    model = torch.nn.LSTM(width, width, num_layers=2, batch_first=True)
    return loss, [model, torch.randn(size, length, width)]


def top_p(small: bool) -> Call:
    def mass_kept(logits: Tensor) -> Tensor:
        ranked = logits.softmax(-1).sort(-1, descending=True).values
        return (ranked * (ranked.cumsum(-1) < 0.9)).sum(-1)

    return mass_kept, [3 * torch.randn((2, 9) if small else (64, 50257))]


@dataclass(frozen=True)
class Imported:
    make: Callable[[bool], Call]
    fastest_peer: str = "compile"  # on an H100
    peers: tuple[str, ...] = ("eager", "compile", "compile-max")
    float32_bound: float = SMOOTH_BOUND
    vanishing: tuple[str, ...] = ()  # ends of the names of gradients that only rounding makes

    def call(self, small: bool, device: str) -> Call:
        """The same in every process."""
        torch.manual_seed(0)
        with torch.device(device):
            return self.make(small)

    def import_packages(self) -> None:
        """So that no first call is charged for them. Both compilers need Dynamo."""
        importlib.import_module("torch._dynamo")
        self.call(small=True, device="cpu")


IMPORTED = {
    "llama": Imported(llama),
    "bert": Imported(bert, vanishing=(".key.bias",)),  # which shifts all scores of a query alike
    "resnet50": Imported(resnet50, float32_bound=PIECEWISE_BOUND),
    "convnext": Imported(convnext),
    "forces": Imported(forces),
    "lstm": Imported(lstm, "eager", peers=("eager",)),  # Dynamo leaves an nn.LSTM to eager.
    "top_p": Imported(top_p, "eager"),
}
