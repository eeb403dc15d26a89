"""Writes in place, views and no_grad: the graph computes what PyTorch's memory would hold."""

import copy

import pytest
import torch
from comparison import check

import plait

PROGRAMS = """
y += 1; y *= x; y.relu_()
y[1] = 5; y[:, 1:3] += x[:, :2]; y[-1, -1] = x[0, 0]
y[:, ::2] *= 3; y[::2, 1] = x[1, :2]
view = y.t()[1:]; y.mul_(2); y = y[0] + view[0].sum()
view = y[0]; y.view(-1)[2:7] = 0; view += x[1]; y = y * y
y.t()[1].add_(x[:, 0]); y.diagonal(1).mul_(x[0, :3]); y.flatten().unflatten(0, (6, 2))[3].zero_()
first, second = y.chunk(2, 1); y.add_(1); y = first.detach() * second.detach()
y[y > 0] = 1; y[:, torch.tensor([0, 3])] = x[:, :2]; y[[2, 0], [1, 1]] += x[0, :2]
y[x[:, 0] > 0] = x[0]; y[x[0].argmax() % 3] = x[1]
y.masked_fill_(x < 0, 2); y.clamp_(max=1.5); y[0].fill_(x[0, 0]); y[1].copy_(torch.arange(4))
y.index_add_(0, torch.tensor([1, 1, 0]), x); y.scatter_(1, torch.tensor([[2]]), 4); y.tril_()
y = torch.zeros(4, 4); y[:3] = x; y[3, 1:] = x[:, 0]
y = torch.empty(3, 4, dtype=x.dtype); y.copy_(x); y.unsqueeze_(0); y.transpose_(1, 2)
kept = y.clone(); copy = y.t().reshape(-1); y.zero_(); y = kept.flatten() + copy
same = y.contiguous().double(); same += 1
z = torch.ones(3, 4); z.t()[1] = 2; z.tril_(); y = y * z
y.detach()[0] = 3; y.data[1] += 1; y = y * y
y = y.detach(); torch.add(y, 1, out=y); y[0] = y[1].sin()
z = x.detach().long(); z &= 3; z //= 2; z |= 4; y = y * z
y = y.float(); y += x
torch.dropout(y, 0.5, False).add_(1); torch.feature_dropout(y, 0.0, True).mul_(x)
y[torch.tensor(1)] += 1; y[torch.ones(3, 4).tril() > 0] *= 2; y = y[:, torch.arange(4) != 1]
"""


@pytest.mark.parametrize("program", PROGRAMS.strip().split("\n"))
def test_program(program):
    def run(x):
        names = {"torch": torch, "x": x, "y": x * 2}
        exec(program, names)
        return names["y"]

    torch.manual_seed(0)
    check(run, torch.randn(3, 4, dtype=torch.float64))


def test_r30_a_write_through_a_strided_view_reaches_its_base():
    def f(base):
        view = base[::2]
        view += 10
        return base

    base = torch.tensor([1.0, 2, 3, 4])
    outputs = plait.from_torch(f, base).compile("cpu")(base)
    assert outputs["out"].tolist() == outputs["updated.base"].tolist() == [11, 2, 13, 4]
    assert base.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("mapped_by", ["plait", "torch"])
def test_x03_a_mapped_scalar_promotes_as_it_does_alone(mapped_by):
    v, s = torch.tensor([[1, 2, 3], [4, 5, 6]]).half(), torch.tensor([0.5, -2])
    alone = plait.from_torch(torch.mul, v[0], s[0])
    assert alone.outputs["out"].dtype == "f16"
    mapped = (
        alone.vmap(2) if mapped_by == "plait" else plait.from_torch(torch.vmap(torch.mul), v, s)
    )
    expected = torch.stack([v[0] * s[0], v[1] * s[1]])
    torch.testing.assert_close(mapped.compile("cpu")(v, s), expected, rtol=0, atol=0)


def test_no_grad_stops_gradients_but_not_those_of_what_it_writes_into():
    def f(x):
        y = x * 3
        with torch.no_grad():
            scale = x.abs().amax()
            y[0] = scale
        return y.sin() / scale

    check(f, torch.randn(3, 4, dtype=torch.float64))


@pytest.mark.parametrize(
    "norm", [torch.nn.BatchNorm1d(4), torch.nn.InstanceNorm1d(4, track_running_stats=True)]
)
def test_running_statistics_are_outputs(norm):
    x = torch.randn(3, 4, 5)
    outputs = plait.from_torch(copy.deepcopy(norm), x).compile("cpu")(x)
    torch.testing.assert_close(outputs["out"], norm(x))
    for name, value in outputs["updated.buffers"].items():
        torch.testing.assert_close(value, norm.get_buffer(name))
    assert {"running_mean", "running_var"} <= outputs["updated.buffers"].keys()


def test_an_assigned_buffer_is_an_output_and_is_assigned_by_a_call():
    class Counter(torch.nn.Module):
        total: torch.Tensor

        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(2))

        def forward(self, x):
            self.total = self.total + x
            return x

    counter, x = Counter(), torch.tensor([2.0, 3])
    program, first = plait.from_torch(counter, x).compile("cpu"), counter.total
    assert program(x)["updated.buffers.total"].tolist() == counter.total.tolist() == [3, 4]
    assert first.tolist() == [1, 1]


OUTSIDE = torch.zeros(4)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: OUTSIDE.add_(x), "neither an argument nor"),
        (lambda x: x.expand(2, 4)[0].add_(1), "whose elements share memory"),
        (lambda x: x.as_strided([2, 2], [1, 1]).add_(1), "as_strided"),
        (lambda x: x.view(2, 2)[x.argmax()].add_(1), "index is a tensor"),
        (lambda x: torch.meshgrid(x, x, indexing="ij")[0][0].add_(1), "shares memory"),
        (lambda x: torch.einsum("i->i", x).add_(1), "shares memory"),
        (lambda x: (x.tensor_split(x[:1].long())[0].zero_(), x)[1], "depends on data"),
        (lambda x: torch.batch_norm_update_stats(x.expand(2, 4), x, x, 0.1), "unseen"),
        (lambda x: x.unsqueeze_(0), "changes the shape of an input"),
        (lambda x: x.long().gcd_(x.long() + 1), "aten.gcd"),
    ],
)
def test_a_write_that_cannot_be_followed_is_refused(fn, message):
    with pytest.raises(plait.Error, match=message):
        plait.from_torch(fn, torch.ones(4))
    assert not OUTSIDE.any()


def test_autograd_notices_that_a_call_has_written_a_buffer(device):
    norm, x = torch.nn.BatchNorm1d(2, device=device), torch.randn(3, 2, device=device)
    saved = (norm.weight * norm.running_var).sum()
    plait.from_torch(norm, x).compile(device)(x)
    assert norm.num_batches_tracked == 1
    torch.testing.assert_close(norm.running_mean, 0.1 * x.mean(0))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.backward()
