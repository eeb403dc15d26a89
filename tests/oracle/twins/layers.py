import torch
from torch import Tensor
from torch.nn import functional as nn

from twins import Twin


def product(a: Tensor, b: Tensor) -> list[Tensor]:
    return [a @ b]


def softmaxes(axis: int) -> Twin:
    return lambda x: [x.softmax(axis), x.log_softmax(axis)]


def pool1d_dilated(x: Tensor) -> list[Tensor]:
    """PyTorch's average pooling has no dilation, so that one is a convolution."""
    halves = torch.full((2, 1, 2), 0.5, dtype=x.dtype)
    return [
        nn.max_pool1d(x, 3, stride=2, padding=1, dilation=2, return_indices=True)[0],
        nn.conv1d(x, halves, stride=3, dilation=2, groups=2),
    ]


def norms_plain(x: Tensor) -> list[Tensor]:
    """The default epsilon of rms_norm follows the type in both."""
    return [nn.layer_norm(x, (5,)), nn.instance_norm(x), nn.rms_norm(x, (5,))]


PRODUCTS: dict[str, Twin] = {
    "matmul": product,
    "matmul_vectors": product,
    "matmul_vector_by_stack": product,
    "matmul_stack_by_vector": product,
    "matmul_stacks": product,
    "matmul_broadcasting": product,
    "matmul_outer": product,
    "matmul_no_terms": product,
    "matmul_no_rows": product,
    "matmul_integers": product,
    "matmul_with_itself": lambda x: [x @ x.T],
    "linear": lambda x, w, b: [nn.linear(x, w, b)],
    "linear_vector": lambda x, w, b: [nn.linear(x, w, b)],
    "linear_no_terms": lambda x, w, b: [nn.linear(x, w, b)],
    "linear_integers": lambda x, w, b: [nn.linear(x, w, b)],
    "linear_stacks": lambda a, b, bias: [torch.baddbmm(bias, a, b)],
    "linear_wider_bias": lambda a, b, bias: [a @ b + bias],
    "two_layers": lambda x, w: [x + nn.linear(nn.linear(x, w).tanh(), w)],
}

CONVOLUTIONS: dict[str, Twin] = {
    "conv1d": lambda x, w: [nn.conv1d(x, w, stride=2, padding=3, dilation=2, groups=2)],
    "conv1d_unbatched": lambda x, w, b: [nn.conv1d(x, w, b)],
    "conv1d_no_samples": lambda x, w: [nn.conv1d(x, w)],
    "conv2d": lambda x, w: [nn.conv2d(x, w)],
    "conv2d_strided": lambda x, w, b: [nn.conv2d(x, w, b, stride=(2, 3), padding=(1, 0))],
    "conv2d_depthwise": lambda x, w: [nn.conv2d(x, w, padding=1, dilation=(2, 1), groups=3)],
    "conv2d_pointwise": lambda x, w: [nn.conv2d(x, w, stride=2)],
    "conv3d": lambda x, w: [nn.conv3d(x, w, stride=(1, 2, 1), padding=(1, 0, 0))],
    "conv_transpose1d": lambda x, w, b: [
        nn.conv_transpose1d(x, w, b, stride=3, dilation=2, groups=2)
    ],
    "conv_transpose2d": lambda x, w: [
        nn.conv_transpose2d(x, w, stride=2, padding=1, output_padding=(1, 0))
    ],
    "conv_transpose3d": lambda x, w: [nn.conv_transpose3d(x, w, stride=(2, 1, 1))],
}

COMPOSITES: dict[str, Twin] = {
    "pool1d_dilated": pool1d_dilated,
    "pool2d": lambda x: [nn.max_pool2d(x, 2), nn.avg_pool2d(x, 2)],
    "pool2d_overlapping": lambda x: [
        nn.max_pool2d(x, 3, stride=2, padding=1),
        nn.avg_pool2d(x, (3, 2), stride=1, padding=(1, 0)),
    ],
    "pool3d": lambda x: [
        nn.max_pool3d(x[None], 2, stride=1)[0],
        nn.avg_pool3d(x[None], (1, 2, 2))[0],
    ],
    "softmax": softmaxes(-1),
    "softmax_middle_axis": softmaxes(1),
    "softmax_of_one": softmaxes(-1),
    "softmax_no_rows": softmaxes(-1),
    "group_norm": lambda x, w, b: [nn.group_norm(x, 2, w, b)],
    "group_norm_plain": lambda x: [nn.group_norm(x, 1)],
    "cross_entropy": lambda x, y: [nn.cross_entropy(x, y)],
    "cross_entropy_by_pixel": lambda x, y: [nn.cross_entropy(x, y.long(), reduction="none")],
}

MODELS: dict[str, Twin] = {
    "layer_norm": lambda x, w, b: [nn.layer_norm(x, (5,), w, b)],
    "instance_norm": lambda x, w, b: [nn.instance_norm(x, weight=w, bias=b)],
    "rms_norm": lambda x, w: [nn.rms_norm(x, (2, 3), w, 1e-6)],
    "rms_norm_of_a_product": lambda x, w: [nn.rms_norm(nn.linear(x, x), (3,), w[1:], 0.1)],
    "norms_plain": norms_plain,
    "gelu": lambda x: [nn.gelu(x), nn.gelu(x, approximate="tanh")],
    "silu_and_softplus": lambda x: [nn.silu(x), nn.softplus(x, 2), nn.logsigmoid(x)],
    "leaky_units": lambda x: [nn.elu(x, 0.5), nn.leaky_relu(x, 0.2)],
    "logit": lambda x: [x.logit(), x.logit(0.2)],
    "logsumexp": lambda x: [x.logsumexp((0, 2)), x.logsumexp(1, keepdim=True)],
    "variance": lambda x: [x.var(0), x.std(1, correction=0, keepdim=True)],
    "ignored_label": lambda x, y: [nn.cross_entropy(x, y.long(), ignore_index=1)],
    "nll_loss": lambda x, y: [nn.nll_loss(x, y, reduction="none", ignore_index=3)],
    "regression_losses": lambda x, y: [
        nn.mse_loss(x, y),
        nn.l1_loss(x, y, reduction="sum"),
        nn.huber_loss(x, y, reduction="none", delta=0.5),
    ],
    "binary_cross_entropy": lambda x, y: [nn.binary_cross_entropy_with_logits(x, y)],
}

TWINS = PRODUCTS | CONVOLUTIONS | COMPOSITES | MODELS
