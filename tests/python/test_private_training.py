import json
import re
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import plait
from plait.private import Accountant, PrivateTraining


def loss(model, x, y):
    return F.cross_entropy(model(x), y)


def make_data(size=40):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(size, 6, generator=generator)
    return TensorDataset(x, (x[:, 0] > 0).long())


def make_model(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), *middle, nn.Tanh(), nn.Linear(8, 2))


def private(model, data=None, **options):
    recipe: dict[str, Any] = {"batch_size": 8, "delta": 1e-3, "progress": False} | options
    return PrivateTraining(loss, model, make_data() if data is None else data, **recipe)


def gradient_of(model):
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad]).cpu()


@pytest.mark.parametrize("physical", [7, 40])
def test_without_noise_it_gives_the_mean_of_clipped_gradients(physical, device):
    model, data = make_model(), make_data()
    model[0].bias.requires_grad_(False)
    expected = 0
    for x, y in data:
        model.zero_grad()
        loss(model, x[None], y[None]).backward()
        expected += gradient_of(model) * min(1, 0.9 / gradient_of(model).norm()) / 40
    options = {"batch_size": 40, "max_norm": 0.9, "physical_batch_size": physical}
    training = private(model.to(device), list(data), steps=1, noise_multiplier=0, **options)
    (step,) = training
    torch.testing.assert_close(gradient_of(model), expected)
    assert step.losses.shape == step.norms.shape == (40,) and model[0].bias.grad is None
    assert training.epsilon == float("inf")


def test_batches_are_poisson_and_empty_ones_have_the_whole_noise(device):
    model = nn.Linear(6, 3000).to(device)
    sizes = []
    for step in private(model, batch_size=2, steps=60, noise_multiplier=3, max_norm=0.5, seed=0):
        sizes.append(len(step.losses))
        assert gradient_of(model).std() == pytest.approx(3 * 0.5 / 2, rel=0.03)
    assert 0 in sizes and max(sizes) > 3 and 1.4 < sum(sizes) / 60 < 2.6


def test_only_a_seed_repeats_a_run(device):
    def run(seed):
        model = make_model(nn.Dropout(0.5)).to(device)
        return torch.stack(
            [gradient_of(model) for _ in private(model, steps=2, noise_multiplier=1, seed=seed)]
        )

    assert torch.equal(run(3), run(3))
    assert not torch.equal(run(None), run(None))
    assert not torch.equal(*run(3))


def test_a_loop_learns_and_its_bar_shows_epsilon(capsys):
    model, data = make_model(), make_data(2000)
    optimizer = torch.optim.SGD(model.parameters(), 1.0)
    training = private(model, data, batch_size=200, epochs=3, epsilon=2, progress=True, seed=0)
    for _ in training:
        optimizer.step()
    x, y = data.tensors
    assert (model(x).argmax(1) == y).float().mean() > 0.95
    assert 1.98 < training.epsilon <= 2
    assert "30/30 [" in (bar := capsys.readouterr().err) and f"ε={training.epsilon:.2f}" in bar
    with pytest.raises(plait.Error, match="all steps are taken"):
        list(training)


def test_the_manuals_example_runs():
    manual = (Path(__file__).parents[2] / "docs/private.md").read_text()
    names = {}
    exec(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[0], names)
    assert names["training"].accountant.steps == 40


def test_a_resumed_run_keeps_its_budget():
    first = private(make_model(), steps=10, epsilon=1)
    for step in first:
        if step.number == 6:
            break
    state = json.loads(json.dumps(first.state_dict()))

    def resumed(**options):
        training = private(make_model(), **options)
        training.load_state_dict(state)
        return training

    same, longer = resumed(steps=10, epsilon=1), resumed(steps=20, epsilon=1)
    assert same.epsilon == first.epsilon and same.noise_multiplier == first.noise_multiplier
    assert [step.number for step in same] == [7, 8, 9, 10]
    assert len(list(longer)) == 14 and longer.noise_multiplier > first.noise_multiplier
    assert 0.99 < same.epsilon <= 1 and 0.99 < longer.epsilon <= 1
    with pytest.raises(plait.Error, match="is spent already"):
        list(resumed(steps=10, epsilon=0.5))
    with pytest.raises(plait.Error, match="would forget"):
        same.load_state_dict(state)


@pytest.mark.filterwarnings("ignore")
def test_epsilon_is_that_of_another_accountant():
    from opacus.accountants import PRVAccountant

    runs = [(1.1, 0.01, 700), (2.0, 0.02, 300)]
    other = PRVAccountant()
    other.history = runs
    assert Accountant(1e-5, runs).epsilon() == pytest.approx(other.get_epsilon(1e-5), abs=0.02)


class Centre(nn.Module):
    def forward(self, x):
        return x - x.mean(0)


class Peak(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("highest", torch.zeros(()))

    def forward(self, x):
        self.highest.copy_(x.detach().max())
        return x


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ((nn.BatchNorm1d(8),), r"'1' \(BatchNorm1d\) mixes"),
        ((nn.Dropout(), nn.Sequential(Centre())), r"the layer '2.0' \(Centre\) mixes"),
        ((Peak(),), "writes into 'model.1.highest'"),
    ],
)
def test_a_model_that_mixes_examples_is_refused_by_name(layers, message):
    model = make_model(*layers)
    before = {name: value.clone() for name, value in model.state_dict().items()}
    with pytest.raises(plait.Error, match=message):
        private(model, steps=1, epsilon=1)
    torch.testing.assert_close(model.state_dict(), before)


def test_clipped_grad_refuses_a_batch_norm_in_training():
    model = make_model(nn.Unflatten(1, (2, 4)), nn.BatchNorm1d(2), nn.Flatten())
    graph = plait.from_torch(loss, model, *make_data(1).tensors)
    with pytest.raises(plait.Error, match="in 2: clipped_grad: a batch norm in training mixes"):
        graph.clipped_grad(4, 1.0)


def test_dicts_of_any_length_and_a_frozen_batch_norm():
    model = nn.Sequential(nn.Linear(1, 4), nn.BatchNorm1d(4).eval(), nn.Linear(4, 1))
    items = [{"x": torch.ones(2 + i % 3, 1)} for i in range(12)]

    def collate(some):
        return {"x": nn.utils.rnn.pad_sequence([item["x"] for item in some], batch_first=True)}

    options: dict[str, Any] = {
        "batch_size": 2,
        "steps": 6,
        "noise_multiplier": 1,
        "delta": 0.01,
        "seed": 0,
    }
    steps = PrivateTraining(
        lambda model, batch: model(batch["x"].sum(1)).square(),
        model,
        items,
        collate_fn=collate,
        **options,
    )
    assert [step.number for step in steps] == [1, 2, 3, 4, 5, 6]
    assert gradient_of(model).isfinite().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 1}, "either epsilon or noise_multiplier"),
        ({"epsilon": 1}, "either epochs or steps"),
        ({"steps": 1, "epsilon": 1, "batch_size": 41}, "from 1 to 40"),
        ({"steps": 1, "epsilon": 1, "delta": 0}, "delta must be"),
        ({"steps": 1, "noise_multiplier": float("nan")}, "noise_multiplier must"),
        ({"steps": 1, "epsilon": 1, "data": DataLoader(make_data())}, "loader's `dataset`"),
    ],
)
def test_bad_recipes_are_errors(options, message):
    with pytest.raises(plait.Error, match=message):
        private(make_model(), **options)
