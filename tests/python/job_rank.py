"""One rank of test_data_parallel.py. It saves what it computed in the folder that it is given."""

import sys
from typing import Any

import torch

import plait
from plait.private import PrivateTraining


def loss(model: torch.nn.Module, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(model(x), y)


def results(job: plait.Communicator) -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    x, y = torch.randn(24, 5).to(job.device), torch.randint(3, (24,)).to(job.device)
    model = torch.nn.Sequential(torch.nn.Linear(5, 3)).to(job.device)
    own = x.chunk(job.ranks)[job.rank], y.chunk(job.ranks)[job.rank]
    gradient = plait.from_torch(loss, model, x, y).grad().data_parallel(job.ranks, ["x", "y"])
    found = dict(gradient.compile(communicator=job)(model, *own)["grad.model"])

    # The ranks gather x, and scatter its gradient.
    pairs = plait.from_torch(lambda x: (x @ x.T).logsumexp(1).sum(), x).data_parallel(job.ranks)
    found["pairs"] = pairs.grad().compile(communicator=job)(own[0])[: 24 // 3]

    with torch.no_grad():
        model[0].bias += job.rank  # Training starts from the parameters of rank 0.
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    data = torch.utils.data.TensorDataset(x, y)
    recipe: dict[str, Any] = {
        "batch_size": 6,
        "steps": 4,
        "noise_multiplier": 1,
        "delta": 1e-3,
        "progress": False,
    }
    for name, seed in (("seeded", 1), ("secret", None)):
        for _ in PrivateTraining(loss, model, data, communicator=job, seed=seed, **recipe):
            optimizer.step()
        found[name] = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    return {name: value.cpu() for name, value in found.items()}


if __name__ == "__main__":
    job = plait.Communicator.join(sys.argv[2], timeout=120)
    torch.save(results(job), f"{sys.argv[1]}/{job.rank}.pt")
