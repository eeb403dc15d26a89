"""Fine-tunes DistilBERT with clipped per-sample gradients in bf16. Usage: finetune.py [MODEL]"""

import sys
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import plait

BATCH, MAX_NORM, NOISE = 16, 1.0, 0.05  # privacy needs more noise, and so far larger batches
name = sys.argv[1] if len(sys.argv) > 1 else "distilbert/distilbert-base-uncased"
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
model = AutoModelForSequenceClassification.from_pretrained(name, num_labels=2).to(device)
words = ["dull", "good", "weak", "great", "poor", "superb", "awful", "lovely"]
texts = [f"a {word} {thing}" for thing in ("film", "book", "play", "song") for word in words]
tokens = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt").to(device)
data = tokens.input_ids, tokens.attention_mask, torch.arange(len(texts), device=device) % 2


def loss(model: Any, ids: Any, mask: Any, label: Any) -> Any:  # of one example
    return model(input_ids=ids[None], attention_mask=mask[None], labels=label[None]).loss


graph = plait.from_torch(loss, model, *(column[0] for column in data))
step = graph.autocast("bf16").clipped_grad(BATCH, MAX_NORM).compile(device, numerics="relaxed")
optimizer = torch.optim.AdamW(model.parameters(), 3e-4)
for _ in range(40):
    rows = torch.randperm(len(texts))[:BATCH]
    outputs = step(model, *(column[rows] for column in data))
    for key, total in outputs["grad.model"].items():
        model.get_parameter(key).grad = torch.normal(total, NOISE * MAX_NORM) / BATCH
    optimizer.step()  # the module has the new weights, and the next call reads them there
predictions = model(input_ids=data[0], attention_mask=data[1]).logits.argmax(1)
print(f"accuracy in PyTorch: {(predictions == data[2]).float().mean():.2f}")
