"""Times models that are imported from PyTorch. docs/pytorch.md has the figures.

gpt2: the gradient of transformers' GPT-2, as the workload gpt2_grad has it of the one in C++.
private: a step of DP-SGD on all of DistilBERT, beside Opacus with hooks and with ghost clipping.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import plait

Step = Callable[[], Any]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MAX_NORM = 1.0


def milliseconds(step: Step, calls: int) -> float:
    """The median of seven batches of back-to-back calls."""

    def batch() -> float:
        start = time.perf_counter()
        for _ in range(calls):
            step()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return 1e3 * (time.perf_counter() - start) / calls

    batch()
    return statistics.median(batch() for _ in range(7))


def time_gpt2(small: bool, calls: int) -> None:
    config = transformers.GPT2Config(**{"n_layer": 1, "vocab_size": 100} if small else {})
    with torch.device(DEVICE):
        model = transformers.GPT2LMHeadModel(config).eval()
    ids = torch.randint(config.vocab_size, (2, 8) if small else (8, 1024), device=DEVICE)

    def loss(model: Any, ids: Any) -> Any:
        return model(input_ids=ids, labels=ids).loss

    start = time.perf_counter()
    graph = plait.from_torch(loss, model, ids).autocast("bf16").grad()
    print(f"gpt2: imported in {time.perf_counter() - start:.1f} s")
    program = graph.compile(DEVICE, numerics="relaxed", defer_errors=True)
    print(f"gpt2: {milliseconds(lambda: program(model, ids), calls):.2f} ms")
    program.synchronize()


def plait_step(model: Any, data: Any, noise: float) -> Step:
    def loss(model: Any, ids: Any, mask: Any, label: Any) -> Any:
        return model(input_ids=ids[None], attention_mask=mask[None], labels=label[None]).loss

    size = len(data[0])
    graph = plait.from_torch(loss, model, *(column[0] for column in data))
    program = (
        graph.autocast("bf16").clipped_grad(size, MAX_NORM).compile(DEVICE, numerics="relaxed")
    )
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)

    def step() -> None:
        for name, total in program(model, *data)["grad.model"].items():
            model.get_parameter(name).grad = torch.normal(total, noise * MAX_NORM) / size
        optimizer.step()

    return step


def opacus_step(mode: str, model: Any, data: Any, noise: float) -> Step:
    import opacus

    ids, mask, labels = data
    # Opacus needs the batch axis in every layer's input.
    positions = torch.arange(ids.shape[1], device=DEVICE).repeat(len(ids), 1)
    criterion = torch.nn.CrossEntropyLoss()
    private, optimizer, *rest = opacus.PrivacyEngine().make_private(
        module=model,
        optimizer=torch.optim.AdamW(model.parameters(), 1e-5),
        criterion=criterion,
        data_loader=torch.utils.data.DataLoader(range(len(ids)), len(ids)),
        noise_multiplier=noise,
        max_grad_norm=MAX_NORM,
        poisson_sampling=False,
        grad_sample_mode=mode,
    )
    criterion = rest[0] if mode == "ghost" else criterion

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16):
            logits = private(input_ids=ids, attention_mask=mask, position_ids=positions).logits
        criterion(logits.float(), labels).backward()
        optimizer.step()

    return step


def time_private_steps(small: bool, calls: int) -> None:
    sizes = {"n_layers": 1, "dim": 48, "hidden_dim": 64, "vocab_size": 100} if small else {}
    no_dropout = {"dropout": 0.0, "attention_dropout": 0.0, "seq_classif_dropout": 0.0}
    config = transformers.DistilBertConfig(**sizes, **no_dropout)
    size, length = (4, 8) if small else (32, 128)
    with torch.device(DEVICE):
        initial = transformers.DistilBertForSequenceClassification(config).train()
        mask = (torch.arange(length) < torch.randint(length // 2, length + 1, (size, 1))).long()
        ids = torch.randint(1, config.vocab_size, mask.shape) * mask
        # With both labels, a random model's gradients would cancel and leave mostly rounding.
        data = ids, mask, torch.zeros(size, dtype=torch.long)
    methods: dict[str, Callable[[Any, Any, float], Step]] = {
        "Plait": plait_step,
        "Opacus, hooks": lambda *args: opacus_step("hooks", *args),
        "Opacus, ghost clipping": lambda *args: opacus_step("ghost", *args),
    }
    first = None
    for name, method in methods.items():
        model = copy.deepcopy(initial)
        method(model, data, 0.0)()
        gradient = torch.cat([x.grad.flatten() for x in model.parameters()])
        first = gradient if first is None else first
        difference = (gradient - first).norm() / first.norm()
        time_ms = milliseconds(method(copy.deepcopy(initial), data, 1.0), calls)
        print(f"{name}: {time_ms:.2f} ms; without noise, {difference:.4f} from Plait's gradient")
        if not difference < 0.05:
            raise SystemExit(f"{name} and Plait disagree.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=["gpt2", "private"])
    parser.add_argument("--small", action="store_true", help="tiny models, for a CPU")
    parser.add_argument("--calls", type=int, default=10, help="in each timed batch")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    for workload in arguments.workloads:
        (time_gpt2 if workload == "gpt2" else time_private_steps)(arguments.small, arguments.calls)


if __name__ == "__main__":
    main()
