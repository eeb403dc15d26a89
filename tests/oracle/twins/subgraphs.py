"""Control flow is Python's own. The samples' custom rules are the true derivatives."""

import torch
from torch import Tensor

from twins import Twin


def cond(flag: Tensor, a: Tensor, w: Tensor) -> list[Tensor]:
    if flag:
        return [(a @ w).tanh(), torch.ones_like(a)]
    return [a.sin() @ torch.ones_like(w), a * a]


def recurrence(h: Tensor, w: Tensor, elements: Tensor) -> list[Tensor]:
    outputs = []
    for element in elements:
        previous, h = h, (h @ w + element).tanh()
        outputs.append(h * previous)
    return [h, torch.stack(outputs)]


def reverse_recurrence(h: Tensor, w: Tensor, elements: Tensor) -> list[Tensor]:
    last, outputs = recurrence(h, w, elements.flip(0))
    return [last, outputs.flip(0)]


def shift_register(x: Tensor, w: Tensor) -> list[Tensor]:
    a = b = c = torch.ones_like(x)
    outputs = []
    for _ in range(4):
        outputs.append(c)
        a, b, c = x.sin() + a, a * w, b.cos()
    return [c, torch.stack(outputs)]


def branch_in_loop(carry: Tensor, flags: Tensor, elements: Tensor) -> list[Tensor]:
    for flag, element in zip(flags, elements, strict=True):
        if flag:
            carry = carry.sin() * element
    return [carry]


def counted_loop(value: Tensor, w: Tensor, limit: Tensor) -> list[Tensor]:
    count = torch.tensor(0)
    while count < limit:
        count, value = count + 1, value.sin() * w
    return [value, count]


def gated(a: Tensor, w: Tensor) -> list[Tensor]:
    return [a * (a @ w).sigmoid()]


TWINS: dict[str, Twin] = {
    "cond": cond,
    "scan": recurrence,
    "scan_reverse": reverse_recurrence,
    "scan_shift_register": shift_register,
    "scan_no_steps": lambda carry, elements: [carry, torch.zeros_like(elements)],
    "scan_of_cond": branch_in_loop,
    "while_loop": counted_loop,
    "checkpoint": lambda a, w: [(a @ w).tanh().sin()],
    "custom_vjp": lambda a, b, c: [a.sin() * b * c],
    "custom_jvp": lambda a, b, c: [(a * b + c).tanh()],
    "composite": gated,
    "composite_lower": gated,
    "vmap_in_chunks": lambda x, w: [(x @ w).tanh().sum(0)],
}
