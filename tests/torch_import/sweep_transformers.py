"""Compares imports with PyTorch on a tiny configuration of each of transformers' language models.

    python tests/torch_import/sweep_transformers.py [PATTERN]

A model holds if the loss and the gradient of a padded batch, and each example's own gradient under
Plait's vmap, are PyTorch's. One that does not run in PyTorch at this size is skipped. The exit
status is 1 if a result is wrong, or if an error is not Plait's own.
"""

import re
import sys
import warnings
from typing import Any

import torch
import transformers
from comparison import as_list
from transformers.models.auto import modeling_auto
from verdicts import HELD, SKIPPED, report, verdict_on

import plait

KINDS = {
    "causal": (transformers.AutoModelForCausalLM, modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES),
    "masked": (transformers.AutoModelForMaskedLM, modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES),
    "seq2seq": (
        transformers.AutoModelForSeq2SeqLM,
        modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    ),
}
_NAMES_BY_VALUE = {
    1: """pad_token_id bos_token_id eos_token_id decoder_start_token_id n_group topk_group
    first_k_dense_replace n_shared_experts""",
    2: """num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers
    num_decoder_layers num_attention_heads num_heads n_head n_heads num_key_value_heads
    encoder_attention_heads decoder_attention_heads num_experts_per_tok num_sparse_encoder_layers
    num_sparse_decoder_layers""",
    4: "num_experts num_local_experts n_routed_experts mamba_n_heads",
    8: "rotary_dim qk_nope_head_dim kv_lora_rank q_lora_rank mamba_d_state mamba_chunk_size",
    16: """head_dim d_kv d_head v_head_dim qk_rope_head_dim moe_intermediate_size mamba_d_head
    shared_expert_intermediate_size""",
    32: """hidden_size d_model n_embd dim emb_dim embedding_size intermediate_size d_ff n_inner
    dff ffn_dim hidden_dim encoder_ffn_dim decoder_ffn_dim word_embed_proj_dim""",
    64: "vocab_size decoder_vocab_size",
}
TINY = {name: value for value, names in _NAMES_BY_VALUE.items() for name in names.split()}
MAX_WEIGHTS = 8_000_000
TOLERANCE = 1e-4  # relative, in the Euclidean norm


def shrunk(settings: dict[str, Any]) -> dict[str, Any]:
    """Those that differ from a default configuration's."""
    layers = {settings.get(name) for name in ("num_hidden_layers", "num_layers")}
    tiny: dict[str, Any] = {"use_cache": False} if "use_cache" in settings else {}
    for name, value in settings.items():
        if name in TINY and (value is None or isinstance(value, int) or name.endswith("_id")):
            tiny[name] = TINY[name]
        elif name.endswith("_config") and isinstance(value, dict):
            tiny[name] = value | shrunk(value)
        elif isinstance(value, list) and len(value) in layers and "layer" in name:
            tiny[name] = [value[0], value[-1]]
    return tiny


def tiny_model(kind: str, name: str) -> Any:
    default = transformers.AutoConfig.for_model(name)
    config = transformers.AutoConfig.for_model(name, **shrunk(default.to_dict()))
    if kind == "seq2seq":  # Some leave it to their checkpoints.
        config.decoder_start_token_id = 1
    with torch.device("meta"):
        count = KINDS[kind][0].from_config(config).num_parameters()
    if count > MAX_WEIGHTS:
        raise ValueError(f"it still has {count} weights")
    model = KINDS[kind][0].from_config(config).float().eval()
    for weight in model.parameters():  # A router of zeros would leave all its choices to ties.
        weight.detach().add_(torch.randn_like(weight), alpha=0.02)
    return model


def loss(model: Any, ids: Any, mask: Any) -> Any:
    return model(input_ids=ids, attention_mask=mask, labels=ids.masked_fill(mask == 0, -100)).loss


def eager(model: Any, ids: Any, mask: Any) -> tuple[Any, dict[str, Any]]:
    weights = {name: x for name, x in model.named_parameters() if x.requires_grad}
    value = loss(model, ids, mask)
    gradients = torch.autograd.grad(value, list(weights.values()), materialize_grads=True)
    return value, dict(zip(weights, gradients, strict=True))


def assert_near(actual: Any, expected: Any) -> None:
    ours, theirs = (torch.cat([x.flatten() for x in each]) for each in (actual, expected))
    error = ((ours - theirs).norm() / theirs.norm()).item()
    assert error < TOLERANCE, f"the results are not close: {error:.1e}"


def sweep(kind: str, name: str) -> tuple[str, str]:
    torch.manual_seed(0)
    ids, mask = torch.randint(4, 60, (2, 8)), (torch.arange(8) < torch.tensor([[8], [5]])).long()
    try:
        model = tiny_model(kind, name)
        value, gradient = eager(model, ids, mask)
        own = [eager(model, ids[i, None], mask[i, None])[1] for i in range(2)]
    except Exception as error:
        return SKIPPED, verdict_on(error)[1]
    try:
        graph = plait.from_torch(loss, model, ids, mask)
        assert_near(as_list(graph.compile("reference")(model, ids, mask))[:1], [value])
        ours = graph.grad().compile("reference")(model, ids, mask)["grad.model"]
        assert_near([ours[key] for key in gradient], gradient.values())
        graph = plait.from_torch(loss, model, ids[:1], mask[:1]).grad().vmap(2, ["ids", "mask"])
        ours = graph.compile("reference")(model, ids[:, None], mask[:, None])["grad.model"]
        for i, expected in enumerate(own):
            assert_near([ours[key][i] for key in expected], expected.values())
    except Exception as error:
        return verdict_on(error)
    return HELD, ""


def main(pattern: str = ".*") -> int:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    return report(
        (f"{kind}/{name}", *sweep(kind, name))
        for kind, (_, names) in KINDS.items()
        for name in names
        if re.fullmatch(pattern, f"{kind}/{name}")
    )


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
