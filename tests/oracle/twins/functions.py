import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from twins import Twin


def two_steps_of_sgd(start: Tensor, gradients: Tensor) -> list[Tensor]:
    parameter = start + 0 * gradients[0]  # It is updated in place, so it needs the batch axis.
    velocities = [torch.zeros_like(parameter)]
    options = {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1, "dampening": 0}
    for gradient in gradients:
        sgd([parameter], [gradient], velocities, lr=0.125, maximize=False, **options)
    return [parameter]


def two_steps_of_adamw(start: Tensor, gradients: Tensor) -> list[Tensor]:
    parameter = start + 0 * gradients[0]
    moments = [[torch.zeros_like(parameter)], [torch.zeros_like(parameter)], []]
    steps = [torch.zeros((), dtype=torch.float64)]
    options = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.1, "lr": 0.125}
    flags = {"amsgrad": False, "maximize": False, "differentiable": True}
    for gradient in gradients:
        adamw([parameter], [gradient], *moments, steps, **options, **flags)
    return [parameter]


def embedding_with_padding(ids: Tensor, table: Tensor) -> list[Tensor]:
    """PyTorch's forward mode ignores padding_idx, and so disagrees with its own reverse mode."""
    table = torch.stack([table[0], table[1].detach(), table[2]])
    return [
        functional.embedding(ids, table, padding_idx=-2),
        functional.one_hot(ids, 3).to(table.dtype),
    ]


def clipped_grad(w: Tensor, rows: Tensor) -> list[Tensor]:
    gradients = (w * rows).cos() * rows
    norms = gradients.square().sum(1).sqrt()
    total = (gradients / (norms / 0.9).clamp(min=1)[:, None]).sum(0)
    return [total, (w * rows).sin().sum(1), norms]


TWINS: dict[str, Twin] = {
    "einsum": lambda a, b: [
        torch.einsum("bij,jk,lk->lib", a, b, b),
        torch.einsum("...ij,ji", a, b),
    ],
    "einsum_diagonals": lambda x: [torch.einsum("iji->ji", x), torch.einsum("iji", x)],
    "embedding_with_padding": embedding_with_padding,
    "arg_extrema": lambda x, i: [x.argmax(1), x.argmin(), i.argmax(1, keepdim=True), i.argmin(1)],
    "triangles": lambda x: [x.tril(), x.triu(2), x.tril(-1)],
    "axis_helpers": lambda x: [
        x.squeeze(),
        x.flatten(1, 2),
        x.movedim(0, 2),
        torch.ones_like(x) - torch.zeros_like(x),
    ],
    "checked": lambda x, _: [x.sin()],
    "clipped_grad": clipped_grad,
    "tap": lambda x: [(x * 2).sin()],
    "dropout_with_mask": lambda x, mask: [x.masked_fill(~mask, 0) / (1 - 0.25)],
    "sgd": two_steps_of_sgd,
    "adamw": two_steps_of_adamw,
    "collectives": lambda a, b: [a.sin(), a * b, b.cos()],
    "data_parallel": lambda a, w, mask: [((a * w).tanh() * mask).sum(0)],
}
