import torch
from torch import Tensor

from twins import Twin

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.uint32, torch.uint8]


def compare(a: Tensor, b: Tensor) -> list[Tensor]:
    return [a == b, a != b, a < b, a <= b, a > b, a >= b]


def integer_arithmetic(a: Tensor, b: Tensor) -> list[Tensor]:
    arithmetic = [a + b, a - b, a * b, a // b, a % b, a.maximum(b), a.minimum(b)]
    return [*arithmetic, -a, a.abs(), a.sign(), a.square(), a.relu(), a & b, a | b, a ^ b]


def u32_arithmetic(a: Tensor, b: Tensor) -> list[Tensor]:
    """PyTorch only stores uint32. The low bits of an int64 wrap in the same way."""
    return [y.to(torch.uint32) for y in integer_arithmetic(a.long(), b.long())]


def cast_floats(x: Tensor) -> list[Tensor]:
    """Plait saturates where PyTorch's result is undefined."""
    unsigned = [x.clamp(min=0).to(torch.uint32), x.clamp(0, 255).byte()]
    return [*(x.to(dtype) for dtype in FLOATS), x.long(), x.int(), *unsigned, x.bool()]


def sources(x: Tensor) -> list[Tensor]:
    table = torch.tensor([0.5, -2, 3], dtype=x.dtype)
    return [
        x * table + torch.full((2, 1), 1.5, dtype=x.dtype),
        x * torch.arange(3, dtype=x.dtype),
        torch.arange(5),
        table.exp(),
        torch.zeros(2, dtype=torch.int32),
    ]


TWINS: dict[str, Twin] = {
    "signs": lambda x: [-x, x.abs(), x.sign(), x.square(), x.relu()],
    "rounding": lambda x: [x.floor(), x.ceil(), x.round()],
    "roots": lambda x: [x.reciprocal(), x.sqrt(), x.rsqrt()],
    "exponentials": lambda x: [x.exp(), x.expm1(), x.sinh(), x.cosh()],
    "logarithms": lambda x: [x.log(), x.log1p(), x.log2(), x.log10()],
    "trigonometry": lambda x: [x.sin(), x.cos(), x.tan()],
    "arcs": lambda x: [x.asin(), x.acos(), x.atan()],
    "sigmoids": lambda x: [x.tanh(), x.erf(), x.sigmoid()],
    "classification": lambda x: [x.sqrt().isnan(), (1 / x.relu()).isfinite()],
    "stop_gradient": lambda x: [x.detach() * x],
    "arithmetic": lambda a, b: [a + b, a - b, a * b, a / b],
    "broadcasting": lambda a, b: [a - b, a / b, torch.maximum(a + 1, b)],
    "scalar_operand": lambda a, b: [a * b, b + a, a.sin()],
    "empty_operand": lambda a, b: [a.tanh() * b],
    "literals": lambda x: [0.1 * x + 0, 1 - x * 1, 3 / x, x / 3, x**2, 2**x],
    "floored_division": lambda a, b: [a.div(b, rounding_mode="floor"), a % b, a % -b],
    "pow_and_atan2": lambda a, b: [a**b, torch.atan2(b, a)],
    "extrema": lambda a, b: [a.maximum(b), a.minimum(b), a.clamp(torch.full_like(b, -0.5), b)],
    "compare_floats": compare,
    "compare_integers": compare,
    "logic": lambda a, b: [a.logical_and(b), a.logical_or(b), ~a, a ^ b, a.maximum(b)],
    "i64_arithmetic": integer_arithmetic,
    "i32_arithmetic": integer_arithmetic,
    "u32_arithmetic": u32_arithmetic,
    "u8_arithmetic": integer_arithmetic,
    "promotion": lambda a, b, c: [a * b + c, b + c],
    "mixed_floats": lambda a, b: [a * b + b],
    "where": lambda c, a, b: [torch.where(c, a, b), torch.where(a > 0, 0.5, a * b)],
    "cast_floats": cast_floats,
    "cast_integers": lambda x: [x.to(dtype) for dtype in [*FLOATS, *INTEGERS, torch.bool]],
    "inverse_hyperbolics": lambda a, b: [(a * 4).asinh(), b.acosh(), a.atanh()],
    "erfc_and_hypot": lambda a, b: [a.erfc(), a.hypot(b), torch.full_like(b, 2).hypot(b)],
    "sources": sources,
}
