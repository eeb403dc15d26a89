"""Answers what PyTorch and the traced code ask about named sizes, from their bounds alone.

PyTorch's own environment would answer from the examples, and keep a guard that no graph checks.
These symbols have no examples, so a question that a new release takes past this class fails too.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any
from unittest import mock

import sympy
import torch
from torch.fx.experimental import proxy_tensor, sym_node, symbolic_shapes

from plait import _core
from plait._core import Dim
from plait._error import Error
from plait._torch.ir import expressions
from plait._torch.ir.expressions import NotASize, answer, name_of
from plait._torch.ir.nodes import aten
from plait._torch.ir.sizes import Size, clipped_range
from plait._torch.tracing.call_sites import is_library
from plait._torch.tracing.symbols import SYMBOLIC_TYPES

ValueRanges = symbolic_shapes.ValueRanges
_MESSENGERS = {__file__, torch.__file__, sym_node.__file__, symbolic_shapes.__file__}
# What these ask picks a kernel or a layout. Plait's own rules give the shapes of their results.
_CHOOSE_A_KERNEL = {
    getattr(aten, name)
    for name in """conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
    scaled_dot_product_attention matmul linear batch_norm instance_norm group_norm layer_norm
    reshape flatten contiguous clone to copy_""".split()  # noqa: SIM905
}


class Environment(symbolic_shapes.ShapeEnv):  # type: ignore[misc]
    def __init__(
        self, fail: Callable[[str], Error], running_op: Callable[[], Any], **options: Any
    ) -> None:
        super().__init__(**options)
        self._fail, self._running_op = fail, running_op
        self._integers: dict[Dim, Any] = {}
        self._numbers: dict[Any, Any] = {}  # for a symbol, the Node that has its value

    def has_names(self) -> bool:
        return bool(self._integers)

    def integer(self, size: Dim) -> Any:
        if size not in self._integers:
            with proxy_tensor.disable_proxy_modes_tracing():
                self._integers[size] = _core.evaluate_size(size, self._named, torch.sym_max)
        return self._integers[size]

    def _named(self, name: Dim) -> Any:
        symbol = expressions.symbol_of(name)
        self.var_to_range[symbol] = ValueRanges(name.min, name.max)
        return torch.SymInt(sym_node.SymNode(symbol, self, int, None))

    def number(self, node: Any) -> Any:
        """A Python number whose value is that of `node`, an i64 or an f64."""
        is_float = node.type.dtype.is_floating_point
        name = f"{'uf' if is_float else 'u'}{len(self._numbers)}_number"
        symbol = sympy.Symbol(name, real=True) if is_float else sympy.Symbol(name, integer=True)
        self._numbers[symbol] = node
        self.var_to_range[symbol] = ValueRanges.unknown() if is_float else ValueRanges.unknown_int()
        value = sym_node.SymNode(symbol, self, float if is_float else int, None)
        return torch.SymFloat(value) if is_float else torch.SymInt(value)

    def size(self, value: Any) -> Size | None:
        """None for one that depends on data."""
        try:
            return expressions.size_of(value.node.expr)
        except NotASize:
            return None

    def formula(self, value: Any) -> tuple[Any, dict[Any, Any]]:
        """The arguments of Special.NUMBER."""
        expression = value.node.expr
        return expression, {x: self._source(x) for x in expression.free_symbols}

    def _source(self, symbol: Any) -> Any:
        return self._numbers.get(symbol, name_of(symbol))

    def _is_ours(self, expression: Any) -> bool:
        symbols = getattr(expression, "free_symbols", ())
        return bool(symbols) and all(self._source(x) is not None for x in symbols)

    # What PyTorch calls

    def evaluate_sym_node(self, node: Any, *args: Any, **kwargs: Any) -> Any:
        question = node.expr
        if not self._is_ours(question):
            return super().evaluate_sym_node(node, *args, **kwargs)
        found = answer(question)
        if isinstance(found, str):
            found = self._unsettled(question, kwargs.get("fallback_value"))
        if isinstance(found, str):
            op = self._running_op()
            raise self._fail(f"{op}: {answer(question)}" if op else answer(question))
        return sympy.sympify(found)

    def _unsettled(self, question: Any, fallback: bool | None) -> Any:
        if fallback is not None:
            return fallback
        asker = _asker()
        if not (question.is_Boolean or question.is_Relational) or not is_library(asker.co_filename):
            return answer(question)
        found = answer(question, expressions.above_one)
        op = getattr(self._running_op(), "overloadpacket", None)
        # `div_rtn` asks for a remainder, and gives a pool the same size either way.
        if isinstance(found, str) and (op in _CHOOSE_A_KERNEL or asker.co_name == "div_rtn"):
            return answer(question, expressions.largest)
        return found

    def guard_or_defer_runtime_assert(self, condition: Any, *args: Any, **kwargs: Any) -> Any:
        """Plait's type rules check again what PyTorch's ops require."""
        if not self._is_ours(condition):
            return super().guard_or_defer_runtime_assert(condition, *args, **kwargs)
        found = answer(condition)
        if isinstance(found, str) and not is_library(_asker().co_filename):
            raise self._fail(found)
        return bool(found)

    def _maybe_evaluate_static(self, question: Any, **options: Any) -> Any:
        if not self._is_ours(question):
            return super()._maybe_evaluate_static(question, **options)
        found = answer(question)
        return None if isinstance(found, str) else sympy.sympify(found)

    # PyTorch empties the cache of its own method through ours.
    vars(_maybe_evaluate_static).update(vars(symbolic_shapes.ShapeEnv._maybe_evaluate_static))

    # What the trace calls

    def settled(self, op: Any, args: Any) -> Any:
        """Without a slice's bounds within its axis, PyTorch would make up a new size."""
        if op is not aten.slice.Tensor or not (self._integers and args[0].ndim):
            return args
        with_defaults: Any = [*args, *[0, None, None][len(args) - 1 :]]
        x, axis, start, stop, *step = with_defaults
        given = (start, stop, x.shape[axis])
        if not any(
            self._is_ours(size.node.expr) for size in given if isinstance(size, SYMBOLIC_TYPES)
        ):
            return args
        sizes: Any = [
            self.size(size) if isinstance(size, SYMBOLIC_TYPES) else size for size in given
        ]
        if any(new is None and old is not None for new, old in zip(sizes, given, strict=True)):
            return args
        try:
            bounds = clipped_range(*sizes)
        except Error as error:
            raise self._fail(str(error)) from None
        return (x, axis, *(self.integer(b) if isinstance(b, Dim) else b for b in bounds), *step)

    @contextlib.contextmanager
    def kept_in_arguments(self, tracer: Any) -> Iterator[None]:
        """An FX node holds such a number itself, and not the nodes that would compute it."""
        fetch, create_arg = proxy_tensor.fetch_sym_proxy, tracer.create_arg

        def unless_ours(otherwise: Callable[[Any], Any]) -> Callable[[Any], Any]:
            return lambda x: (
                x if isinstance(x, SYMBOLIC_TYPES) and self._is_ours(x.node.expr) else otherwise(x)
            )

        tracer.enable_thunkify = True  # Such nodes are then made only when they are read.
        with (
            mock.patch.object(proxy_tensor, "fetch_sym_proxy", lambda t: unless_ours(fetch(t))),
            mock.patch.object(tracer, "create_arg", unless_ours(create_arg)),
        ):
            yield


def _asker() -> CodeType:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename in _MESSENGERS:
        frame = frame.f_back
    return frame.f_code
