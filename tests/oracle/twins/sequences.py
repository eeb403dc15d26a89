import math
from typing import Any

from torch import Tensor
from torch.linalg import vector_norm
from torch.nn import functional as nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from twins import Twin


def attention(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> list[Tensor]:
    with sdpa_kernel(SDPBackend.MATH):  # The fused kernel has no forward mode.
        return [nn.scaled_dot_product_attention(q, k, v, enable_gqa=q.ndim > 2, **options)]


def batch_norm_statistics(x: Tensor, mean: Tensor, variance: Tensor) -> list[Tensor]:
    mean, variance = mean.detach().clone(), variance.detach().clone()
    return [nn.batch_norm(x, mean, variance, training=True, momentum=0.25), mean, variance]


def batch_norm_eval(x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor) -> list[Tensor]:
    """The value is that of PyTorch. It has no gradient by the statistics, so a formula has."""
    y = ((x.mT - mean) / (variance + 1e-5).sqrt() * weight + mean).mT
    return [y + (nn.batch_norm(x, mean.detach(), variance.detach(), weight, mean) - y).detach()]


def scatter_in_order(x: Tensor, axis: int, indices: Tensor, updates: Tensor) -> list[Tensor]:
    """Where indices repeat, one scatter would pick any update, and give each of them a gradient."""
    for index, update in zip(indices.split(1, axis), updates.split(1, axis), strict=True):
        x = x.scatter(axis, index.long(), update)
    return [x]


ATTENTION: dict[str, Twin] = {
    "attention": attention,
    "attention_causal_in_groups": lambda q, k, v: attention(q, k, v, is_causal=True),
    "attention_with_bias": lambda q, k, v, bias: attention(q, k, v, attn_mask=bias),
    "attention_causal_with_mask": lambda q, k, mask: attention(
        q, k, k, attn_mask=mask.tril(), scale=0.9
    ),
    "attention_no_keys": lambda q, k: attention(q, k, k),
    "attention_no_queries": lambda q, k: attention(q, k, k),
}

BATCH_NORM: dict[str, Twin] = {
    "batch_norm_train": lambda x, w, b: [nn.batch_norm(x, None, None, w, b, training=True)],
    "batch_norm_statistics": batch_norm_statistics,
    "batch_norm_eval": batch_norm_eval,
}

ORDERED: dict[str, Twin] = {
    "prod": lambda x: [x.prod(2).prod(0), x.prod(1, keepdim=True)],
    "cumsum": lambda x: [x.cumsum(-1), x.cumsum(0)],
    "cumprod": lambda x: [x.cumprod(0), x.cumprod(1)],
    "totals_of_integers": lambda x: [x.prod(0), x.cumsum(1), x.cumprod(0), (x > 0).cumsum(1)],
    "totals_of_nothing": lambda x: [x.prod(1), x.cumsum(1), x.cumprod(1), x.argsort()],
    "sort": lambda x: x.sort(),
    "sort_descending": lambda x: x.sort(0, descending=True),
    "argsort_ties": lambda x: [
        x.argsort(stable=True),
        (x > 0).argsort(stable=True, descending=True),
    ],
    "top_k": lambda x: x.topk(3),
    "top_k_smallest": lambda x: x.topk(2, dim=0, largest=False),
    "max_with_index": lambda x: x.max(1),
    "min_with_index": lambda x: x.min(-1, keepdim=True),
    "scatter": lambda x, i, updates: scatter_in_order(x, 1, i, updates),
    "scatter_rows": lambda x, i, row: scatter_in_order(x, 0, i.expand(3, 3), row.expand(3, 3)),
    "index_add": lambda x, i, updates: [x.index_add(1, i, updates)],
}

VECTORS: dict[str, Twin] = {
    "erfinv": lambda x: [x.erfinv()],
    "vector_norms": lambda x: [
        vector_norm(x, 1),
        vector_norm(x, 3, 1, keepdim=True),
        vector_norm(x, math.inf, 0),
    ],
    "normalize": lambda x: [nn.normalize(x, dim=-1), nn.normalize(x, p=1, dim=0)],
    "cosine_similarity": lambda a, b: [nn.cosine_similarity(a, b, dim=-1)],
    "dot_and_outer": lambda a, b: [a.dot(b), a.outer(b)],
    "split": lambda x: [x.split([2, 0, 3], 1)[2], x.chunk(2)[1]],
    "repeats": lambda x: [x.tile(2, 1, 2), x.repeat_interleave(2, 0), x.roll(-4, 1)],
    "upsample_nearest": lambda x: [nn.interpolate(x[None], (4, 5), mode="nearest")[0]],
    "upsample_linear": lambda x: [
        nn.interpolate(x[None], (5, 3), mode="bilinear")[0],
        nn.interpolate(x, 7, mode="linear", align_corners=True),
    ],
    "adaptive_avg_pool": lambda x: [
        nn.adaptive_avg_pool2d(x, (2, 1)),
        nn.adaptive_avg_pool2d(x, (5, 3)),
    ],
}

TWINS = ATTENTION | BATCH_NORM | ORDERED | VECTORS
