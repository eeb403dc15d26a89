"""Models that PyTorch's two exporters write, through the `plait` command."""

import os

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx_harness import assert_close, read_arrays, run_models, write_arrays
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect")
        self.norm = nn.BatchNorm2d(8)
        self.depthwise = nn.Conv2d(8, 8, 2, padding="same", groups=8)
        self.up = nn.ConvTranspose2d(8, 8, 3, stride=2, padding=1, output_padding=1)
        self.groups = nn.GroupNorm(2, 8)
        self.head = nn.Linear(2, 5)
        for statistic in self.norm.running_mean, self.norm.running_var, self.norm.weight:
            nn.init.uniform_(statistic, 0.5, 1.5)

    def forward(self, x):
        x = F.max_pool2d(F.relu6(self.norm(self.conv(x))), 3, 2, 1, ceil_mode=True)
        x = self.groups(self.up(x + F.leaky_relu(self.depthwise(x))))
        x = F.interpolate(F.avg_pool2d(x, 3, 2, 1, count_include_pad=False), scale_factor=2.0)
        x = F.interpolate(F.pixel_shuffle(x, 2), size=(7, 9), mode="bilinear")
        return F.log_softmax(self.head(F.adaptive_avg_pool2d(x, 1).flatten(1)), 1)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 8)
        self.norm = nn.LayerNorm(8)
        self.qkv = nn.Linear(8, 24)
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        batch, tokens = x.shape
        h = self.embed(x)
        q, k, v = self.qkv(self.norm(h)).view(batch, tokens, 3, 2, 4).permute(2, 0, 3, 1, 4)
        seen = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.head(F.gelu(h + seen.transpose(1, 2).reshape(batch, tokens, -1)))[:, -1]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, num_layers=2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(8, 5, batch_first=True)

    def forward(self, x):
        return self.gru(self.lstm(x)[0])[0]


class Loss(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x):
        return torch.sin(self.net(x)).sum()


def make(kind, batch=3):
    torch.manual_seed(0)
    net = kind().eval()
    # Biases start at 0 and scales at 1, which would hide faults.
    for parameter in net.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    x = {
        ConvNet: torch.randn(batch, 3, 10, 10),
        Encoder: torch.randint(11, (batch, 6)),
        Recurrent: torch.randn(batch, 6, 3),
    }[kind]
    return net, x


def export(net, x, path, **options):
    torch.onnx.export(net, (x,), path, input_names=["x"], output_names=["y"], **options)


@pytest.mark.parametrize(
    ("kind", "opset"),
    [(ConvNet, 11), (ConvNet, 18), (Encoder, 14), (Encoder, 20), (Recurrent, 9), (Recurrent, 17)],
)
@pytest.mark.parametrize("flags", [[], ["--dim", "batch=5"]])
def test_traced_export_runs_at_another_batch_size(plait, tmp_path, kind, opset, flags):
    options = {"dynamo": False, "opset_version": opset, "dynamic_axes": {"x": {0: "batch"}}}
    net, x = make(kind)
    export(net, x, tmp_path / "model.onnx", **options)
    _, x = make(kind, batch=5)
    np.save(tmp_path / "x.npy", x.numpy())
    plait("import", "model.onnx", *flags, "-o", "graph.pb")
    plait("run", "graph.pb", "--inputs", "x.npy", "-o", "out.safetensors")
    y = read_arrays(tmp_path / "out.safetensors")["y"]
    assert_close(y, net(x).detach().numpy(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (ConvNet, {"dynamo": False, "do_constant_folding": False}),
        (Recurrent, {"dynamo": False, "do_constant_folding": False}),
        # This exporter keeps the weights in a file of their own.
        (Encoder, {"dynamo": True, "opset_version": 23, "optimize": False}),
    ],
)
def test_gradients_of_parameters(plait, tmp_path, kind, options):
    net, x = make(kind)
    loss = Loss(net).eval()
    export(loss, x, tmp_path / "model.onnx", **options)
    write_arrays({"x": x.numpy()}, tmp_path / "x.safetensors")
    plait("import", "model.onnx", "--params", "weights.safetensors", "-o", "graph.pb")
    plait("rewrite", "graph.pb", "--passes", "grad(wrt=[params])", "-o", "grad.pb")
    plait("run", "grad.pb", "-i", "weights.safetensors", "x.safetensors", "-o", "out.safetensors")

    loss(x).backward()
    gradients = read_arrays(tmp_path / "out.safetensors")
    names = [name.removeprefix("grad.params.") for name in gradients]
    assert sorted(names) == sorted(name for name, _ in loss.named_parameters())
    for name, parameter in loss.named_parameters():
        assert_close(gradients[f"grad.params.{name}"], parameter.grad.numpy(), 1e-3, 1e-5)


def test_autocast_keeps_an_exported_layer_in_the_half_type(plait, tmp_path):
    class Scaled(nn.Linear):
        def forward(self, x):
            return super().forward(x) * 0.125

    export(Scaled(4, 4), torch.randn(2, 3, 4), tmp_path / "model.onnx", dynamo=False)
    plait("import", "model.onnx", "-o", "graph.pb")
    text = plait("rewrite", "graph.pb", "--passes", "autocast(dtype=bf16)")
    assert "bf16[2,3,4] = linear" in text
    assert "bf16[2,3,4] = multiply" in text


@pytest.mark.skipif(not os.environ.get("PLAIT_PRETRAINED"), reason="set PLAIT_PRETRAINED=1")
def test_published_minilm_matches_its_pytorch_original(built, tmp_path):
    from huggingface_hub import hf_hub_download
    from transformers import AutoModel, AutoTokenizer

    original = "sentence-transformers/all-MiniLM-L6-v2"
    sentences = ["A plait has three strands.", "So has a rope, as a rule, but they are twisted."]
    tokens = AutoTokenizer.from_pretrained(original)(sentences, padding=True, return_tensors="pt")
    expected = AutoModel.from_pretrained(original)(**tokens).last_hidden_state.detach().numpy()
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    inputs = {name: tensor.numpy() for name, tensor in tokens.items()}
    outcome = run_models(built("tests/onnx/run_models"), tmp_path, {"lm": (model, inputs)})["lm"]
    assert outcome.error == ""
    assert_close(outcome.outputs["last_hidden_state"], expected, rtol=0, atol=2e-5)
