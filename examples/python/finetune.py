"""Fine-tunes MiniLM with LoRA under differential privacy, to epsilon 8.

The task is to tell, from its definition, which of 26 kinds a noun is: an animal, a feeling, a
food... The text and the labels are Princeton's WordNet 3.0, as in Debian's package wordnet-base. It
needs plait[private], transformers and peft.
"""

import argparse
import time
from pathlib import Path

import peft
import torch
import transformers
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from plait.private import PrivateTraining

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
KINDS, FIRST_KIND, TOKENS = 26, 3, 32
EPSILON, DELTA, MAX_NORM, PHYSICAL_BATCH = 8, 1e-5, 1.0, 256


def read_nouns(path: Path, model: str) -> tuple[TensorDataset, TensorDataset]:
    """Every tenth is held out. A line is "offset kind words... | definition; examples"."""
    lines = [line for line in path.read_text().splitlines() if not line.startswith(" ")]
    definitions = [line.partition("| ")[2].partition('; "')[0] for line in lines]
    kinds = torch.tensor([int(line.split()[1]) - FIRST_KIND for line in lines])
    tokens = transformers.AutoTokenizer.from_pretrained(model)(
        definitions, padding="max_length", truncation=True, max_length=TOKENS, return_tensors="pt"
    )
    columns = tokens.input_ids, tokens.attention_mask, kinds
    held_out = torch.arange(len(lines)) % 10 == 0
    return TensorDataset(*(x[~held_out] for x in columns)), TensorDataset(
        *(x[held_out] for x in columns)
    )


def loss(model: nn.Module, ids: Tensor, mask: Tensor, kinds: Tensor) -> Tensor:
    return model(input_ids=ids, attention_mask=mask, labels=kinds).loss


def with_plait(
    model: nn.Module, optimizer: torch.optim.Optimizer, data: TensorDataset, batch: int, epochs: int
) -> float:
    training = PrivateTraining(
        loss, model, data, batch_size=batch, epochs=epochs, epsilon=EPSILON, delta=DELTA,
        max_norm=MAX_NORM, physical_batch_size=PHYSICAL_BATCH,
        autocast="bf16" if DEVICE == "cuda" else None,
    )  # fmt: skip
    for _ in training:
        optimizer.step()
    return training.epsilon


def with_opacus(
    model: nn.Module, optimizer: torch.optim.Optimizer, data: TensorDataset, batch: int, epochs: int
) -> float:
    """The same recipe, for comparison."""
    import opacus
    from opacus.utils.batch_memory_manager import BatchMemoryManager

    engine = opacus.PrivacyEngine()
    model, optimizer, loader = engine.make_private_with_epsilon(
        module=model, optimizer=optimizer, data_loader=DataLoader(data, batch), epochs=epochs,
        target_epsilon=EPSILON, target_delta=DELTA, max_grad_norm=MAX_NORM,
    )  # fmt: skip
    for _ in range(epochs):
        with BatchMemoryManager(
            data_loader=loader, max_physical_batch_size=PHYSICAL_BATCH, optimizer=optimizer
        ) as parts:
            for columns in parts:
                optimizer.zero_grad()
                with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
                    value = loss(model, *(x.to(DEVICE) for x in columns))
                value.backward()
                optimizer.step()
    return float(engine.get_epsilon(DELTA))


def accuracy(model: nn.Module, data: TensorDataset) -> float:
    right = 0
    for ids, mask, kinds in DataLoader(data, 512):
        logits = model(input_ids=ids.to(DEVICE), attention_mask=mask.to(DEVICE)).logits
        right += int((logits.argmax(1).cpu() == kinds).sum())
    return right / len(data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--nouns", type=Path, default=Path("/usr/share/wordnet/data.noun"))
    parser.add_argument("--batch", type=int, default=1024)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--opacus", action="store_true", help="train with Opacus instead")
    cli = parser.parse_args()
    if not cli.nouns.exists():
        parser.error(f"{cli.nouns} is missing. Install wordnet-base, or pass --nouns.")
    train, test = read_nouns(cli.nouns, cli.model)
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        cli.model, num_labels=KINDS, dtype=torch.float32
    )
    lora = peft.LoraConfig(task_type="SEQ_CLS", r=16, lora_alpha=16, target_modules="all-linear")
    model = peft.get_peft_model(model, lora).to(DEVICE).train()
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 3e-3)
    start = time.perf_counter()
    spent = (with_opacus if cli.opacus else with_plait)(
        model, optimizer, train, cli.batch, cli.epochs
    )
    seconds = time.perf_counter() - start
    with torch.no_grad():
        score = accuracy(model.eval(), test)
    print(f"accuracy {score:.3f}, epsilon {spent:.2f}, {seconds:.1f} s")


if __name__ == "__main__":
    main()
