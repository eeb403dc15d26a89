"""Faults that are planted in an imported transformer, and the tools that find them."""

import html
import inspect

import pytest
import torch

import plait


class WrongSquare(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(context, g):
        return g * context.saved_tensors[0] * 2.02


def no_fault(x):
    return x


def nan(x):
    return x + (x - x.amax()).log() * 0


def wrong_rule(x):
    return x + WrongSquare.apply(x) * 0.1


def detached(x):
    return x * x.sigmoid().detach()


def cancellation(x):
    return (x + 4096) - 4096


class Block(torch.nn.Module):
    def __init__(self, plant):
        super().__init__()
        self.layer = torch.nn.TransformerEncoderLayer(12, 3, 20, dropout=0, activation="gelu")
        self.plant = plant

    def forward(self, x):
        return self.plant(self.layer(x))


def planted(plant, device="cpu"):
    torch.manual_seed(0)
    model = torch.nn.Sequential(*(Block(plant if i == 2 else no_fault) for i in range(4))).to(
        device
    )
    x = torch.randn(7, 12, device=device)
    return plait.from_torch(lambda model, x: model(x)[:, 0].square().sum(), model, x), (model, x)


def place_of(plant):
    return rf"test_debugging.py:{inspect.getsourcelines(plant)[1] + 1}, in 2\b"


def test_a_sound_model_passes_every_check(device):
    graph, arguments = planted(no_fault, device)
    assert "49 inputs agree" in plait.check_grads(graph, arguments).text
    assert "No node" in plait.check_nan(graph.grad(), arguments).text
    assert "agree" in plait.check_device_results(graph, arguments).text
    assert '"error":' in plait.check_rounding(graph.grad(), arguments).html()
    report = plait.profile(graph, {"model": arguments[0], "x": arguments[1]})
    assert "*/layer/linear1" in report.text and '"time":' in report.html()


@pytest.mark.parametrize(
    ("plant", "check"),
    [
        (nan, lambda graph, arguments: plait.check_nan(graph.grad(), arguments)),
        (wrong_rule, plait.check_grads),
        (detached, plait.check_grads),
        (cancellation, lambda graph, arguments: plait.check_rounding(graph.grad(), arguments)),
    ],
)
def test_a_planted_fault_is_traced_to_its_line(plant, check, device):
    with pytest.raises(plait.CheckFailed, match=place_of(plant)) as raised:
        check(*planted(plant, device))
    assert raised.value.report.text.startswith(str(raised.value))


def test_a_tap_gives_what_a_hook_does(device):
    graph, (model, x) = planted(no_fault, device)
    outputs = graph.tap("*/layer/linear1").grad().expose_taps().compile(device)(model, x)
    seen = []
    model[1].layer.linear1.register_forward_hook(lambda module, inputs, y: seen.append(y))
    (gradient,) = torch.autograd.grad(model(x)[:, 0].square().sum(), seen)
    torch.testing.assert_close(outputs["tap.1/layer/linear1"], seen[0])
    torch.testing.assert_close(outputs["tap.grad.1/layer/linear1"], gradient, rtol=1e-4, atol=1e-4)


def test_a_part_is_extracted_and_diffed_by_scope():
    graph, (model, x) = planted(no_fault)
    part = graph.extract("1")
    (name,) = (name for name, role in part.roles.items() if role == "data")
    torch.testing.assert_close(part.compile("cpu")(model=model, **{name: x}), model[1](x))
    node = next(node for node in graph.nodes if node.op == "gelu")
    assert [n.op for n in graph.extract(start=node.operands, end=node.results[0]).nodes] == ["gelu"]
    other, _ = planted(cancellation)
    assert not plait.diff(graph, other, scope="1")
    assert "1        0        0  subtract" in plait.diff(graph, other, scope="2").summary()


def test_minimize_gives_a_case_that_runs():
    graph, arguments = planted(nan)
    small, inputs = plait.minimize(graph.grad(), arguments, "nan")
    assert [node.op for node in small.nodes] == ["log"]
    assert torch.tensor(small.compile("cpu")(**inputs)).isnan().all()
    small, _ = plait.minimize(graph, arguments, lambda part, _: "gelu(" in part.text())
    assert [node.op for node in small.nodes] == ["gelu"]
    with pytest.raises(ZeroDivisionError):
        plait.minimize(graph, arguments, lambda *_: 1 / 0)
    with pytest.raises(plait.Error, match="agree on both"):
        plait.minimize(planted(no_fault)[0], arguments, "mismatch", device="cpu")


def test_a_tuned_policy_holds_on_an_unseen_input(device, tmp_path):
    graph, (model, x) = planted(no_fault, device)
    graph = graph.bind(model=model)
    tuning = plait.tune(graph, [torch.randn_like(x) for _ in range(4)], 0.002, then="grad")
    tuning.chosen.save(tmp_path / "policy.txt")
    tuned = graph.autocast(policy=tmp_path / "policy.txt")
    assert not plait.diff(tuned, graph.autocast(tuning.chosen.dtype, policy=tuning.chosen.policy))

    def gradient(of):
        return torch.cat([g.flatten() for g in of.grad().compile(device)(x)])

    exact = gradient(graph)
    assert (
        (gradient(tuned) - exact).norm()
        < 0.002 * exact.norm()
        < (gradient(graph.autocast("bf16")) - exact).norm()
    )
    assert "f16" in tuned.text() and len(tuning.ranking) >= 16
    with pytest.raises(plait.Error, match="is for bf16"):
        graph.autocast("f16", policy=tmp_path / "policy.txt")


def test_a_notebook_gets_the_page_in_a_frame():
    graph = plait.capture(
        lambda x: x['</iframe>"&'] * 2, {'</iframe>"&': plait.TensorType("f32", ())}
    )
    frame = str(graph._repr_html_())
    assert frame.count("</iframe>") == 1
    assert html.unescape(frame.split('srcdoc="')[1].split('"')[0]) == graph.html()
    assert "srcdoc" in str(plait.diff(graph, graph.grad())._repr_html_())
