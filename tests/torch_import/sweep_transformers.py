"""Compares imports with PyTorch on a tiny configuration of each of transformers' language models.

    python tests/torch_import/sweep_transformers.py [PATTERN]

model_sweep.py says when a model holds. The batch is padded.
"""

import functools
import re
import sys
import warnings
from typing import Any

import torch
import transformers
from model_sweep import sweep
from transformers.models.auto import modeling_auto
from verdicts import report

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


def example(kind: str, name: str) -> tuple[Any, Any, Any]:
    ids, mask = torch.randint(4, 60, (2, 8)), (torch.arange(8) < torch.tensor([[8], [5]])).long()
    return tiny_model(kind, name), ids, mask


def main(pattern: str = ".*") -> int:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    return report(
        (f"{kind}/{name}", *sweep(loss, functools.partial(example, kind, name)))
        for kind, (_, names) in KINDS.items()
        for name in names
        if re.fullmatch(pattern, f"{kind}/{name}")
    )


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
