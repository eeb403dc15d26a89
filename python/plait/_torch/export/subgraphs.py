"""Modules for the ops that hold graphs. Each gives a tuple, as its graphs' modules do."""

from typing import Any

import torch


class Cond(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, if_true: Any, if_false: Any) -> None:
        super().__init__()
        self.if_true, self.if_false = if_true, if_false

    def forward(self, predicate: Any, *operands: Any) -> Any:
        return (self.if_true if predicate else self.if_false)(*operands)


class WhileLoop(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, body: Any, condition: Any, carries: int) -> None:
        super().__init__()
        self.body, self.condition, self.carries = body, condition, carries

    def forward(self, *operands: Any) -> Any:
        carries, shared = operands[: self.carries], operands[self.carries :]
        while self.condition(*carries, *shared)[0]:
            carries = self.body(*carries, *shared)
        return carries


class Scan(torch.nn.Module):  # type: ignore[misc]
    """The length is not 0."""

    def __init__(self, body: Any, carries: int, shared: int, length: int, reverse: bool) -> None:
        super().__init__()
        self.body, self.carries, self.shared, self.length, self.reverse = (
            body,
            carries,
            shared,
            length,
            reverse,
        )

    def forward(self, *operands: Any) -> Any:
        first = self.carries + self.shared
        carries, shared, sequences = (
            operands[: self.carries],
            operands[self.carries : first],
            operands[first:],
        )
        elements: list[Any] = [None] * self.length
        for index in range(self.length)[:: -1 if self.reverse else 1]:
            results = self.body(*carries, *shared, *(sequence[index] for sequence in sequences))
            carries, elements[index] = results[: self.carries], results[self.carries :]
        return *carries, *map(torch.stack, zip(*elements, strict=True))


class _Ruled(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, module: "CustomRule", *operands: Any) -> Any:
        results = tuple(result.clone() for result in module.body(*operands))
        context.module, context.count = module, len(operands)
        context.save_for_backward(*operands, *results)
        return results

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> Any:
        module, point = context.module, context.saved_tensors
        needed = context.needs_input_grad[1:]
        if any(needed[module.arguments :]):
            raise RuntimeError(
                "a custom rule has no derivative by a tensor that its function captures."
            )
        terms = module.pull_back(point, cotangents)
        return None, *(terms[i] if is_needed else None for i, is_needed in enumerate(needed))


class CustomRule(torch.nn.Module):  # type: ignore[misc]
    """Autograd follows the user's rule, as Plait would."""

    def __init__(self, body: Any, rule: Any, arguments: int, is_vjp: bool) -> None:
        super().__init__()
        self.body, self.rule, self.arguments, self.is_vjp = body, rule, arguments, is_vjp

    def forward(self, *operands: Any) -> Any:
        return _Ruled.apply(self, *operands)

    def pull_back(self, point: Any, cotangents: Any) -> Any:
        if self.is_vjp:
            return self.rule(*point, *cotangents)
        zeros = [torch.zeros_like(x) for x in point[: self.arguments]]
        moving = {i: zero for i, zero in enumerate(zeros) if zero.is_floating_point()}

        def along_the_cotangents(tangents: dict[int, Any]) -> Any:
            results = self.rule(*point, *(tangents.get(i, zero) for i, zero in enumerate(zeros)))
            return sum(
                (y * g).sum()
                for y, g in zip(results, cotangents, strict=True)
                if y.is_floating_point()
            )

        return torch.func.grad(along_the_cotangents)(moving)
