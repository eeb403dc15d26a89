"""Layers that write into their own tensors, or route tokens by their values."""

import copy

import pytest
import torch
import transformers
from comparison import as_list, assert_same, check
from torch import nn

import plait


def assert_same_steps(module, *inputs):
    """The results and the module's state, after each call."""
    program = plait.from_torch(module, inputs[0]).compile("reference")
    twin = copy.deepcopy(module)
    for x in inputs:
        assert_same(as_list(program(x))[:1], [twin(x)])
        assert_same(module.state_dict().values(), twin.state_dict().values())


def test_an_embedding_shrinks_the_rows_that_it_reads():
    layer = nn.Embedding.from_pretrained(torch.tensor([[3.0, 4], [6, 8]]), False, max_norm=1)
    assert_same_steps(layer, torch.tensor([0]))
    assert_same([layer.weight], [torch.tensor([[0.6, 0.8], [6, 8]])])


def test_a_mean_of_a_bag_shares_its_gradient():
    def total(table):
        ids, offsets = torch.tensor([0, 1, 1]), torch.tensor([0, 2])
        return nn.functional.embedding_bag(ids, table, offsets).sum()

    table = torch.ones(3, 1)
    gradient = plait.from_torch(total, table).grad(["table"]).compile("reference")(table)
    assert gradient.flatten().tolist() == [0.5, 1.5, 0]


def test_offsets_that_fall_fail_the_run():
    args = torch.tensor([0, 1, 1]), torch.ones(3, 1), torch.tensor([0, 2, 1])
    graph = plait.from_torch(lambda args: nn.functional.embedding_bag(*args), args)
    with pytest.raises(plait.Error, match="offsets"):
        graph.compile("reference")(args=args)


@pytest.mark.parametrize("norm", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
def test_spectral_norm_iterates_in_training(norm):
    torch.manual_seed(0)
    assert_same_steps(norm(nn.Linear(3, 2)), *torch.randn(2, 3))
    layer = nn.Linear(2, 1, bias=False)
    layer.weight.data = torch.tensor([[3.0, 4]])
    program = plait.from_torch(norm(layer), torch.ones(2)).compile("reference")
    assert as_list(program(torch.ones(2)))[0].item() == pytest.approx(1.4)


def test_a_batch_norm_without_momentum_averages_all_batches():
    norm = nn.BatchNorm1d(1, momentum=None)
    assert_same_steps(norm, torch.tensor([[1.0], [3]]))
    assert (norm.running_mean.item(), norm.running_var.item()) == (2, 2)
    assert_same_steps(nn.BatchNorm2d(2, momentum=None), *torch.randn(3, 4, 2, 3, 3))


def test_a_module_may_be_cast_only_to_the_type_that_it_has():
    layer, x = nn.Linear(2, 2), torch.ones(2)
    check(lambda x: layer.to(torch.float32).to("cpu")(x), x)
    with pytest.raises(plait.Error, match="cannot be captured"):
        plait.from_torch(lambda x: layer.to(torch.float64)(x.double()), x)


def test_lerp_takes_a_transposed_operand():
    check(lambda x, y: torch.lerp(x.T, y, 0.25), torch.randn(3, 4), torch.randn(4, 3))


@pytest.mark.parametrize(
    ("name", "options"),
    [("mixtral", {}), ("qwen3_moe", {"num_experts": 8, "moe_intermediate_size": 8})],
)
def test_mixtures_of_experts(name, options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        name, vocab_size=20, hidden_size=16, intermediate_size=8, num_hidden_layers=1,
        num_attention_heads=2, num_key_value_heads=1, num_experts_per_tok=2, use_cache=False,
        initializer_range=0.3, **options,
    )  # fmt: skip
    model, ids = transformers.AutoModelForCausalLM.from_config(config), torch.randint(20, (2, 9))

    def loss(model, ids):
        return model(input_ids=ids[None], labels=ids[None]).loss

    graph = plait.from_torch(loss, model, ids[0]).grad().vmap(2, ["ids"])
    ours = graph.compile("reference")(model, ids)["grad.model"]
    names, weights = zip(*model.named_parameters(), strict=True)
    for i, example in enumerate(ids):
        expected = torch.autograd.grad(loss(model, example), weights)
        assert_same([ours[name][i] for name in names], expected)
