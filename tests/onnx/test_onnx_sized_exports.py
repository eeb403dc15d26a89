"""Exports with a dynamic batch, length and image size, each imported once for all of them."""

import onnx
import pytest
import torch
import torch.nn.functional as F
import transformers
from onnx_harness import assert_close, read_arrays, run_models, write_arrays
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")

WORDS = 30
POSITIONS = 12


class Text(nn.Module):
    axes = ("batch", "length")
    shapes = ((2, 5), (1, 1), (3, POSITIONS))

    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, ids, mask):
        return self.net(input_ids=ids, attention_mask=mask, use_cache=False)[0]

    @staticmethod
    def inputs(shape):
        mask = torch.ones(shape, dtype=torch.long)
        mask[0, shape[1] // 2 + 1 :] = 0
        # PyTorch gives the padding token no gradient, which ONNX cannot say.
        return {"ids": torch.randint(1, WORDS, shape), "mask": mask}


def bert():
    config = transformers.BertConfig(
        vocab_size=WORDS,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=8,
        max_position_embeddings=POSITIONS,
    )
    return Text(transformers.BertModel(config, add_pooling_layer=False))


def gpt2():
    config = transformers.GPT2Config(
        vocab_size=WORDS, n_embd=8, n_layer=1, n_head=2, n_positions=POSITIONS
    )
    return Text(transformers.GPT2Model(config))


class Segmenter(nn.Module):
    axes = ("batch", None, "height", "width")
    shapes = ((2, 3, 12, 16), (1, 3, 7, 9), (3, 3, 10, 5))

    def __init__(self):
        super().__init__()
        self.down = nn.Conv2d(3, 4, 3, stride=2, padding=1)
        self.head = nn.Conv2d(4, 3, 1)

    def forward(self, x):
        h = F.max_pool2d(torch.tanh(self.down(x)), 3, 2, 1, ceil_mode=True)
        h = F.interpolate(h * torch.sigmoid(F.adaptive_avg_pool2d(h, 1)), scale_factor=2.0)
        return x + F.interpolate(self.head(h), size=x.shape[2:], mode="bilinear")

    @staticmethod
    def inputs(shape):
        return {"x": torch.randn(shape)}


def export(net, path, dynamo):
    example = net.inputs(net.shapes[0])
    axes = {axis: name for axis, name in enumerate(net.axes) if name}
    options = (
        {"dynamic_shapes": [axes] * len(example), "optimize": False}
        if dynamo
        else {"dynamic_axes": dict.fromkeys(example, axes), "do_constant_folding": False}
    )
    names = {"input_names": list(example), "output_names": ["y"]}
    torch.onnx.export(net, tuple(example.values()), path, dynamo=dynamo, **names, **options)
    return onnx.load(path)


def with_loss(original):
    model = onnx.ModelProto()
    model.CopyFrom(original)
    model.graph.node.append(onnx.helper.make_node("Sin", ["y"], ["waves"]))
    model.graph.node.append(onnx.helper.make_node("ReduceSum", ["waves"], ["loss"], keepdims=0))
    model.graph.output[0].CopyFrom(onnx.ValueInfoProto(name="loss"))
    return model


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("make", [bert, gpt2, Segmenter])
def test_results_and_gradients_at_each_size(plait, built, tmp_path, make, dynamo):
    torch.manual_seed(0)
    net = make().eval()
    for parameter in net.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model = export(net, tmp_path / "model.onnx", dynamo)
    onnx.save(with_loss(model), tmp_path / "loss.onnx")
    plait("import", "loss.onnx", "--params", "weights.safetensors", "-o", "loss.pb")
    plait("rewrite", "loss.pb", "--passes", "grad(wrt=[params])", "-o", "grad.pb")

    for shape in net.shapes:
        inputs = net.inputs(shape)
        arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
        net.zero_grad()
        y = net(**inputs)
        torch.sin(y).sum().backward()
        for device in "cpu", "padded":
            models = {f"{device} {shape}": (model, arrays)}
            [run] = run_models(built("tests/onnx/run_models"), tmp_path, models, device).values()
            assert (run.error, run.fixed) == ("", [])
            assert_close(run.outputs["y"], y.detach().numpy(), rtol=1e-4, atol=1e-5)

        write_arrays(arrays, tmp_path / "x.safetensors")
        plait("run", "grad.pb", "-i", "weights.safetensors", "x.safetensors", "-o", "g.safetensors")
        gradients = read_arrays(tmp_path / "g.safetensors")
        for name, parameter in net.named_parameters():
            assert_close(gradients[f"grad.params.{name}"], parameter.grad.numpy(), 1e-3, 1e-5)
