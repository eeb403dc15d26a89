import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn import functional

from twins import Twin


def unfold_and_fold(x: Tensor) -> list[Tensor]:
    """PyTorch puts the window before the positions, and flattens both."""
    window = {"kernel_size": (3, 2), "dilation": (1, 2), "stride": (2, 1)}
    columns = functional.unfold(x, **window)
    patches = columns.reshape(2, 3, 2, 2, 2).permute(0, 3, 4, 1, 2)
    return [patches, functional.fold(columns.sin(), (6, 4), **window)]


def reduce_over(*axes: int, keep: bool = False) -> Twin:
    reductions = [torch.sum, torch.mean, torch.amax, torch.amin, vector_norm]
    return lambda x: [reduce(x, dim=axes, keepdim=keep) for reduce in reductions]


def reduce_integers(x: Tensor, b: Tensor) -> list[Tensor]:
    return [x.sum(1), x.amax(0), x.amin(), b.sum(), b.any(1), b.all(1), b.amax(0)]


TWINS: dict[str, Twin] = {
    "reshape": lambda x: [x.reshape(4, 6), x.unsqueeze(1), x],
    "transpose": lambda x: [x.permute(2, 0, 1), x.transpose(0, 1).reshape(4, 6)],
    "broadcast": lambda x: [x.expand(2, 3, 4)],
    "slice": lambda x: [x[:, 1:7:2], x[2], x[:, 3:3]],
    "pad": lambda x: [
        functional.pad(x, (2, 1, 1, 0)),
        functional.pad(x.sin(), (0, 0, 0, 2), value=0.5).exp(),
    ],
    "flip": lambda x: [x.flip(0, 2), x * x.flip(1)],
    "concat": lambda a, b, c: [torch.cat([a, c, b.exp(), a], 1), torch.stack([b, -b])],
    "integer_views": lambda x, b: [
        functional.pad(x.flip(1), (0, 1, 1, 0), value=7),
        torch.cat([b.T, x > 99]),
    ],
    "empty_views": lambda x: [x.T, functional.pad(x, (0, 0, 1, 1), value=2), x.flip(0)],
    "unfold_and_fold": unfold_and_fold,
    "reduce_last_axis": reduce_over(2),
    "reduce_outer_axes": reduce_over(0, 2, keep=True),
    "reduce_all_axes": reduce_over(0, 1),
    "reduce_unit_axis": reduce_over(1),
    # To PyTorch, no axes mean all of them.
    "reduce_no_axes": lambda x: reduce_over(1)(x.unsqueeze(1)),
    "reduce_empty": lambda x: [x.sum(0), x.sum(1), x.amax(1), vector_norm(x, dim=0)],
    "reduce_integers": reduce_integers,
    "dependent_reductions": lambda x: [x.var(1, correction=0), x / vector_norm(x, dim=0)],
    "check_index": lambda i: [torch.arange(5)[i]],
    "gather": lambda x, i: [x.gather(1, i)],
    "gather_broadcasting": lambda x, i: [x.exp().take_along_dim(i.long(), 0)],
    "gather_nothing": lambda x, i: [x.gather(1, i)],
    "embedding": lambda i, table: [table[i.long()]],
    "scatter_add": lambda x, i, updates: [x.scatter_add(1, i, updates)],
    "scatter_add_broadcasting": lambda x, i, updates: [
        x.index_add(0, i.long()[:, 0], updates.expand(5, 4)).tanh(),
        x + 1,
    ],
    "index_integers": lambda x, i: [x.scatter_add(0, i, x.gather(0, i))],
}
