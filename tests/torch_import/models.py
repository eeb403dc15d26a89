"""Four models from their libraries, unchanged: small and random, or with pretrained weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import cross_entropy


@dataclass
class Task:
    model: Any
    batch: tuple[Any, ...]
    run: Callable[..., tuple[Any, Any]]  # from the model and a batch to the loss and the logits


def _images(size: int) -> tuple[Any, Any]:
    return torch.randn(2, 3, size, size), torch.tensor([3, 7])


def resnet(size: str) -> Task:
    import timm

    def run(model: Any, images: Any, labels: Any) -> tuple[Any, Any]:
        logits = model(images)
        return cross_entropy(logits, labels), logits

    small = {"channels": (8, 8, 16, 16), "num_classes": 10} if size == "small" else {}
    options = small if size == "pretrained" else small | {"zero_init_last": False}
    model = timm.create_model("resnet18.a1_in1k", pretrained=size == "pretrained", **options)
    return Task(model.eval(), _images(32 if small else 224), run)


def _transformer(kind: Any, name: str, size: str, **small: Any) -> Any:
    if size == "pretrained":
        return kind.from_pretrained(name).eval()
    return kind(kind.config_class(**small if size == "small" else {}, num_labels=10)).eval()


def vit(size: str) -> Task:
    from transformers import ViTForImageClassification

    def run(model: Any, images: Any, labels: Any) -> tuple[Any, Any]:
        output = model(pixel_values=images, labels=labels)
        return output.loss, output.logits

    model = _transformer(
        ViTForImageClassification,
        "google/vit-base-patch16-224",
        size,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=64,
        image_size=32,
    )
    return Task(model, _images(model.config.image_size), run)


def _run_language_model(model: Any, ids: Any, mask: Any, labels: Any) -> tuple[Any, Any]:
    output = model(input_ids=ids, attention_mask=mask, labels=labels)
    return output.loss, output.logits


def _padded_text(vocabulary: int) -> tuple[Any, Any, Any]:
    mask = (torch.arange(16) < torch.tensor([[16], [11]])).long()
    ids = torch.randint(1, vocabulary, (2, 16)) * mask
    return ids, mask, ids.masked_fill(mask == 0, -100)


def distilbert(size: str) -> Task:
    from transformers import DistilBertForMaskedLM

    name = "distilbert/distilbert-base-uncased"
    small = {"dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 64, "vocab_size": 100}
    model = _transformer(DistilBertForMaskedLM, name, size, **small)
    return Task(model, _padded_text(model.config.vocab_size), _run_language_model)


def gpt2(size: str) -> Task:
    from transformers import GPT2LMHeadModel

    small = {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 32, "vocab_size": 100}
    model = _transformer(GPT2LMHeadModel, "openai-community/gpt2", size, **small)
    return Task(model, _padded_text(model.config.vocab_size), _run_language_model)


TASKS = {"resnet": resnet, "vit": vit, "distilbert": distilbert, "gpt2": gpt2}
