"""Joins the ranks of torchrun. GPUs use Plait's own NCCL link, and CPUs PyTorch's Gloo."""

import datetime
import functools
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from plait import _core
from plait._arrays import torch_dtype
from plait._error import Error

_COLLECTIVES: list[Callable[..., None]] = []  # The extension only borrows them.


def _collective(group: Any, kind: str, dtype: str, source: memoryview, target: memoryview) -> None:
    # Gloo has no u32, whose sum has the bits of an i32's.
    as_type = torch_dtype("u8" if kind == "all_gather" else dtype.replace("u32", "i32"))
    own, result = (torch.frombuffer(view, dtype=as_type) for view in (source, target))
    if kind == "all_gather":
        dist.all_gather(list(result.chunk(group.size())), own, group)
    elif kind == "all_reduce":
        dist.all_reduce(result.copy_(own), group=group)
    else:
        total = own.clone()
        dist.all_reduce(total, group=group)
        result.copy_(total.chunk(group.size())[group.rank()])


def join(device: tuple[str, int] | None, timeout: float) -> _core.Communicator:
    limit = datetime.timedelta(seconds=timeout)
    if not dist.is_initialized():
        dist.init_process_group("gloo", timeout=limit)
    group = dist.new_group(backend="gloo", timeout=limit)
    rank, ranks = group.rank(), group.size()
    if device is None and _core.default_device() != "cpu":
        device = "cuda", int(os.environ["LOCAL_RANK"]) % _core.gpu_count()
    has_gpu = device is not None and device[0] == "cuda"
    tokens: list[Any] = [None] * ranks
    dist.all_gather_object(tokens, has_gpu and (rank > 0 or _core.make_token()), group)
    if any(tokens) != all(tokens):
        raise Error("join: only some ranks have a GPU. All need one, or else device='cpu'.")
    if has_gpu:
        return _core.join(device, round(1000 * timeout), tokens[0], rank, ranks)
    _COLLECTIVES.append(functools.partial(_collective, group))
    return _core.join_through(_COLLECTIVES[-1], rank, ranks)
