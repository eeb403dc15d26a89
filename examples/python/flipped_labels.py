"""Finds wrong labels in Fashion-MNIST by their influence, and plots them.

A tenth of the labels are flipped. An example's influence on its own loss is the sum, over the
checkpoints of training, of its gradient's squared norm (TracIn, Pruthi et al., 2020). The data are
Zalando Research's, as in Debian's package dataset-fashion-mnist. It needs PyTorch and Matplotlib.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

import plait

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
NAMES = (
    "T-shirt",
    "trousers",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "boot",
)
BATCH, EPOCHS = 250, 4


def read(path: Path, header: int) -> Tensor:
    return torch.tensor(np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header))


def loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return nn.functional.cross_entropy(model(x), y)


def self_influence(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    """Trains the model, with a checkpoint after each epoch."""
    x, y = images[:BATCH], labels[:BATCH]
    gradient = plait.from_torch(loss, model, x, y).grad().compile(DEVICE)
    each = plait.from_torch(lambda model, x, y: loss(model, x[None], y[None]), model, x[0], y[0])
    each = each.grad().vmap(BATCH, ["x", "y"])

    # The plain formula. Under relaxed numerics a large layer's gradients are never made.
    def squares(inputs: list[plait.Tensor]) -> plait.Tensor:
        terms = [plait.ops.sum(plait.ops.flatten(g * g, 1), 1) for g in plait.replay(each, *inputs)]
        return sum(terms[1:], terms[0])

    score = plait.capture(squares, list(each.inputs.values())).compile(DEVICE, numerics="relaxed")
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    scores = torch.zeros(len(labels), device=DEVICE)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(labels)).split(BATCH):
            for name, value in gradient(model, images[rows], labels[rows])["grad.model"].items():
                model.get_parameter(name).grad = value
            optimizer.step()
        batches = zip(images.split(BATCH), labels.split(BATCH), strict=True)
        scores += torch.cat([score([*model.parameters(), x, y]) for x, y in batches])
    return scores.cpu()


def plot(images: Tensor, labels: Tensor, truth: Tensor, order: Tensor, path: Path) -> None:
    figure = Figure((12, 5), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=(2, 3))
    flipped = (labels != truth)[order].numpy()
    curve = left.subplots()
    curve.plot(
        np.linspace(0, 1, len(order)), flipped.cumsum(0) / flipped.sum(), label="by influence"
    )
    curve.plot([0, 1], [0, 1], ":", label="at random")
    curve.set(xlabel="share of the examples looked at", ylabel="share of the flipped labels found")
    curve.legend()
    right.suptitle(
        "The most influential examples. Flipped labels are red, above the original ones."
    )
    for axes, row in zip(right.subplots(3, 6).flat, order, strict=False):
        is_flipped = labels[row] != truth[row]
        title = NAMES[labels[row]] + (f"\n({NAMES[truth[row]]})" if is_flipped else "")
        axes.imshow(images[row, 0].numpy(), cmap="gray_r")
        axes.set_title(title, color="tab:red" if is_flipped else "black", fontsize=9)
        axes.set_axis_off()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--batches", type=int, default=240, help=f"of {BATCH} images")
    parser.add_argument("--plot", type=Path, default=Path("flipped_labels.png"))
    cli = parser.parse_args()
    if not cli.data.exists():
        parser.error(f"{cli.data} is missing. Install dataset-fashion-mnist, or pass --data.")
    truth = read(cli.data / "train-labels-idx1-ubyte.gz", 8)[: cli.batches * BATCH].long()
    images = (
        read(cli.data / "train-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)[: len(truth)] / 255
    )
    torch.manual_seed(0)
    labels, flipped = truth.clone(), torch.randperm(len(truth))[: len(truth) // 10]
    labels[flipped] = (truth[flipped] + torch.randint(1, 10, flipped.shape)) % 10
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 5, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(800, 256), nn.ReLU(), nn.Linear(256, 10)),
    )
    scores = self_influence(model.to(DEVICE), images.to(DEVICE), labels.to(DEVICE))
    order = scores.argsort(descending=True)
    found = (labels != truth)[order[: 2 * len(flipped)]].sum() / len(flipped)
    plot(images, labels, truth, order, cli.plot)
    print(f"the most influential fifth holds {found:.0%} of the flipped labels; see {cli.plot}")


if __name__ == "__main__":
    main()
