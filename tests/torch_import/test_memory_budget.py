"""Whole models within a memory budget give what they do without one."""

import re

import pytest
import torch
from models import TASKS

import plait


def least_budget(graph, device, **options):
    with pytest.raises(plait.Error, match="needs at least") as error:
        graph.compile(device, memory_budget=1, **options)
    return int(re.findall(r"at least (\d+) bytes", str(error.value))[0])


def distance(actual, expected):
    """Relative, in the Euclidean norm of all gradients together."""
    differences = torch.stack([(actual[name] - x).norm() for name, x in expected.items()])
    return float(differences.norm() / torch.stack([x.norm() for x in expected.values()]).norm())


def seven_examples(name):
    torch.manual_seed(0)
    task = TASKS[name]("small")
    batch = tuple(x[torch.arange(7) % 2] for x in task.batch)
    return task, tuple(x + torch.randn_like(x) if x.is_floating_point() else x for x in batch)


def loss_graph(task, batch):
    return plait.from_torch(lambda model, batch: task.run(model, *batch)[0], task.model, batch)


@pytest.mark.parametrize("unused", ["chunking", "rematerialization"])
@pytest.mark.parametrize("name", ["distilbert", "gpt2"])
def test_a_gradient_with_dropout(name, unused, device):
    task, batch = seven_examples(name)
    task.model.train()
    graph = loss_graph(task, batch).grad()
    least = least_budget(graph, device, disable=unused)
    assert least < least_budget(graph, device, disable=["chunking", "rematerialization"])

    def gradients(**options):
        program = graph.compile(device, **options)
        return program(task.model, batch, random_key=plait.make_key(1))["grad.model"]

    assert distance(gradients(memory_budget=least, disable=unused), gradients()) < 1e-5


def test_batch_norms_see_the_whole_batch(device):
    task, batch = seven_examples("resnet")
    task.model.train()
    graph = loss_graph(task, batch).grad()
    expected = graph.compile(device)(task.model, batch)["grad.model"]
    program = graph.compile(device, memory_budget=least_budget(graph, device))
    assert distance(program(task.model, batch)["grad.model"], expected) < 1e-4


def test_a_clipped_gradient_from_a_file(tmp_path, device):
    task, batch = seven_examples("gpt2")
    loss_graph(task, tuple(x[:1] for x in batch)).clipped_grad(7, 0.1).save(tmp_path / "clip.pb")
    graph = plait.load(tmp_path / "clip.pb")
    arguments = task.model, tuple(x[:, None] for x in batch)
    # A factored norm has a margin that depends on how it is computed.
    unused = "per_sample_norms"
    expected = graph.compile(device, disable=unused)(*arguments)
    least = least_budget(graph, device, disable=unused)
    actual = graph.compile(device, memory_budget=least, disable=unused)(*arguments)
    assert distance(actual["grad.model"], expected["grad.model"]) < 1e-5
    torch.testing.assert_close(actual["grad_norm"], expected["grad_norm"])


@pytest.mark.parametrize("budget", [0, -1, float("nan"), True, "4GB"])
def test_a_budget_is_a_number_of_bytes(budget):
    graph = plait.from_torch(torch.sin, torch.zeros(3))
    with pytest.raises(plait.Error, match="Give bytes, or None"):
        graph.compile("cpu", memory_budget=budget)
    graph.compile("cpu", memory_budget=4e9)
