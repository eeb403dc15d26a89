"""The private interfaces of PyTorch's that Plait uses, but for the class in size_environment.py.

They may change in any release. probes.py checks on first use that they still do their jobs.
"""

import contextlib
import functools
import operator
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest import mock

import torch

from plait._error import Error

OLDEST, NEWEST = (2, 11), (2, 16)  # of the releases that are tested


def unsupported_version(reason: str) -> Error:
    oldest, newest = (".".join(map(str, version)) for version in (OLDEST, NEWEST))
    return Error(
        f"Plait cannot import programs from PyTorch {torch.__version__}: {reason}\n"
        f"Install a release from {oldest} to {newest}."
    )


if torch.__version__ < OLDEST and not torch.__version__.startswith("{}.{}.".format(*OLDEST)):
    raise unsupported_version("it is too old.")

# Native functions, by the names that Python's profiler reports.
IS_ANY_AUTOCAST_ENABLED, ENTER_DUAL_LEVEL = "_is_any_autocast_enabled", "_enter_dual_level"

try:
    from torch._C import _functorch
    from torch._C._dynamo import guards
    from torch._decomp import decomposition_table
    from torch._functorch import apis, eager_transforms
    from torch._functorch.vmap import _process_batched_inputs
    from torch._higher_order_ops.cond import CondOp
    from torch._higher_order_ops.scan import ScanOp
    from torch._ops import HigherOrderOperator, OpOverload
    from torch._subclasses import fake_tensor
    from torch.autograd.function import FunctionMeta
    from torch.fx.experimental import proxy_tensor
    from torch.utils import _pytree, checkpoint
    from torch.utils._python_dispatch import _disable_current_modes

    # From a shape, strides and a type. They take a third of the time of `torch.empty`.
    empty_on_host, empty_on_current_gpu = guards._empty_strided_cpu, guards._empty_strided_cuda
    copy_each = torch._foreach_copy_
    # What a trace holds for a change of mode.
    ENTER_AUTOCAST = torch.amp.autocast_mode._enter_autocast
    EXIT_AUTOCAST = torch.amp.autocast_mode._exit_autocast
    SET_GRAD_ENABLED = torch._C._set_grad_enabled
    ASSERT = torch._assert
    ASSERTS = {ASSERT, torch._assert_async}
    for _packet in (torch.ops.aten._assert_async, torch.ops.aten._assert_scalar):
        ASSERTS |= {_packet, *(getattr(_packet, name) for name in _packet.overloads())}
    MODULE_CALL = torch.nn.Module._call_impl.__code__
    check = torch._check
    DIRICHLET, draw_dirichlet = torch.distributions.dirichlet._Dirichlet, torch._sample_dirichlet
    PARSE_TO = torch._C._nn._parse_to

    unintercepted = torch._C.DisableTorchFunction
    in_functorch_transform = torch._C._are_functorch_transforms_active
    flatten, unflatten = _pytree.tree_flatten, _pytree.tree_unflatten
    map_only = _pytree.tree_map_only
    broadcast_and_flatten = _pytree._broadcast_to_and_flatten
    chosen_arguments = functools.partial(eager_transforms._slice_argnums, as_tuple=False)
    _FakeTensor = fake_tensor.FakeTensor
    _AUTOCAST_KEYS = functools.reduce(
        int.__or__,
        (
            torch._C.DispatchKeySet(key).raw_repr()
            for name, key in torch._C.DispatchKey.__members__.items()
            if name.startswith("Autocast")
        ),
    )
except (ImportError, AttributeError) as error:
    raise unsupported_version(f"an interface is missing ({error}).") from error


# Tracing


class Tracer:
    """A running trace. It is taken before dispatch, where `linear` and its like are one op."""

    def __init__(self) -> None:
        self.fx = proxy_tensor.get_proxy_mode().tracer

    @contextlib.contextmanager
    def reporting_to(self, note: Callable[[Any], Any]) -> Iterator[None]:
        """`note` sees each FX node when it is made, which is before its op runs."""
        create_node = self.fx.create_node
        self.fx.create_node = lambda *args, **kwargs: note(create_node(*args, **kwargs))
        try:
            yield
        finally:
            del self.fx.create_node

    def node_of(self, tensor: Any) -> Any:
        slot = proxy_tensor.get_proxy_slot(tensor, self.fx, None)
        return None if slot is None else slot.proxy.node

    def record(self, op: Any, args: Any, make_results: Callable[[], Any]) -> Any:
        """A call of `op` on traced tensors, without running it."""
        with proxy_tensor.disable_proxy_modes_tracing():
            results = make_results()
        with unintercepted():
            proxies = map_only(
                torch.Tensor, lambda x: proxy_tensor.get_proxy_slot(x, self.fx).proxy, args
            )
            call = self.fx.create_proxy("call_function", op, proxies, {})
            return proxy_tensor.track_tensor_tree(results, call, constant=None, tracer=self.fx)

    def attribute(self, node: Any) -> Any:
        return getattr(self.fx.root, node.target)


def trace(fn: Callable[[Tracer], None], sizes: Any) -> None:
    """Runs `fn` with tensors that have no data. `sizes` is an Environment."""
    depth, thread = _functorch.get_dynamic_layer_stack_depth(), threading.get_ident()
    mode = fake_tensor.FakeTensorMode(
        allow_non_fake_inputs=True, shape_env=sizes, static_shapes=True
    )
    dispatch, strays = mode.dispatch, []

    def on_any_thread(op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if threading.get_ident() != thread:
            strays.append(op)
        return dispatch(op, types, sizes.settled(op, args), kwargs)

    mode.dispatch = on_any_thread
    try:
        # PyTorch would print each error of an op's as well as raise it.
        with mode, mock.patch.object(fake_tensor.log, "exception"):
            proxy_tensor.make_fx(lambda: fn(Tracer()), pre_dispatch=True)()
        if strays:
            raise Error(
                f"from_torch: {strays[0]} runs on another thread, which cannot be captured."
            )
    finally:  # A refusal may strike while one of torch.func's transforms is half entered.
        _functorch.pop_dynamic_layer_stack_and_undo_to_depth(depth)


def errors_for_lack_of_data() -> tuple[type[Exception], ...]:
    from torch.fx.experimental import symbolic_shapes  # It takes a second, and a run needs none.

    return (
        fake_tensor.DataDependentOutputException,
        fake_tensor.DynamicOutputShapeException,
        symbolic_shapes.GuardOnDataDependentSymNode,
        symbolic_shapes.PendingUnbackedSymbolNotFound,
    )


def is_tracing() -> bool:
    """False inside the implementation of an op."""
    return proxy_tensor.get_proxy_mode() is not None


def symbolic_integer(size: Any) -> Any:
    """For a Dim, in the running trace."""
    mode = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
    return mode.shape_env.integer(size)


def environment_of(number: Any) -> Any:
    """The one that a symbolic number belongs to."""
    return number.node.shape_env


def expression_of(number: Any) -> Any:
    return number.node.expr


def bounds_of(number: Any, symbol: Any) -> tuple[Any, Any]:
    """What Dynamo's guards hold a symbol in `number` to. They may be infinite."""
    bounds = environment_of(number).var_to_range[symbol]
    return bounds.lower, bounds.upper


def is_traced(value: Any) -> bool:
    return isinstance(value, _FakeTensor)


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """In this block, ops compute."""
    with unintercepted(), _disable_current_modes(), fake_tensor.unset_fake_temporarily():
        yield


@contextlib.contextmanager
def without_users_modes() -> Iterator[None]:
    with (
        _disable_current_modes(),
        torch.inference_mode(False),
        torch.autocast("cpu", enabled=False),
        torch.device("cpu"),
    ):
        yield


def storage_id(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata)


def base_of(tensor: Any) -> Any:
    return tensor if tensor._base is None else tensor._base


# Runs


def current_stream_handle(gpu: int | None) -> int:
    handle: int = torch._C._cuda_getCurrentRawStream(gpu)
    return handle


# Ops


def is_op(target: Any) -> bool:
    return isinstance(target, OpOverload)


def is_of_functorch(target: Any) -> bool:
    """Whether Dynamo has put `target` into a graph for one of torch.func's transforms."""
    module = getattr(target, "__module__", None) or ""
    return "_functorch" in module and not isinstance(target, HigherOrderOperator)


def schema_of(op: Any) -> Any:
    return op._schema


def is_composite(op: Any) -> bool:
    return is_op(op) and bool(op._can_decompose())


def decompose_composite(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    with unintercepted():  # or it would call `op` itself again
        return op.decompose(*args, **kwargs)


def pytorchs_decomposition(op: Any) -> Any:
    return decomposition_table[op]


# Modes and hooks


def dispatch_state() -> tuple[int, int]:
    """Whatever reroutes ops on this thread, apart from autocast."""
    return (
        torch._C._dispatch_tls_local_include_set().raw_repr() & ~_AUTOCAST_KEYS,
        torch._C._dispatch_tls_local_exclude_set().raw_repr() & ~_AUTOCAST_KEYS,
    )


def dispatch_modes() -> list[Any]:
    """Those of the user's, without the trace's own."""
    modes = map(torch._C._get_dispatch_stack_at, range(torch._C._len_torch_dispatch_stack()))
    return [mode for mode in modes if not mode.is_infra_mode()]


def saved_tensor_hook() -> Any:
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return hooks and hooks[0]


def with_gradient_hooks(tensors: Iterable[Any]) -> list[Any]:
    return [x for x in tensors if x._backward_hooks or x._post_accumulate_grad_hooks]


def has_backward_hook(module: Any) -> bool:
    everyone = torch.nn.modules.module
    return bool(
        module._backward_hooks
        or module._backward_pre_hooks
        or everyone._global_backward_hooks
        or everyone._global_backward_pre_hooks
    )


def count_hooks(modules: Iterable[Any]) -> list[int]:
    return [
        len(x._forward_hooks)
        + len(x._forward_pre_hooks)
        + len(x._backward_hooks)
        + len(x._backward_pre_hooks)
        for x in modules
    ]


# Modules


children_of = operator.attrgetter("_modules")
members_of = operator.attrgetter("_parameters", "_buffers", "_modules")


def is_initialised(module: Any) -> bool:
    return "_modules" in vars(module)


def tables_of(module: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Where it keeps its plain attributes, its parameters and its buffers."""
    return vars(module), module._parameters, module._buffers


def uncompiled(fn: Any) -> Any:
    """The module that torch.compile has wrapped, or else `fn`."""
    return getattr(fn, "_orig_mod", fn)


# Calls for which PyTorch has no hook. Each is diverted only where `is_ours` says so.


def _diverted(owner: Any, name: str, is_ours: Callable[[], bool], ours: Any) -> Any:
    theirs = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *a, **k: (ours if is_ours() else theirs)(*a, **k))


def diverting_grad(is_ours: Callable[[], bool], ours: Callable[..., Any]) -> Any:
    """To `ours(fn, argnums, has_aux, args, kwargs)`, which gives the gradients and the result."""
    return _diverted(eager_transforms, "grad_and_value_impl", is_ours, ours)


def diverting_vmap(is_ours: Callable[[], bool], ours: Callable[..., Any]) -> Any:
    """To `ours(fn, in_dims, out_dims, randomness, chunk_size, *args, **kwargs)`."""
    return _diverted(apis, "vmap_impl", is_ours, ours)


def diverting_vjp(is_ours: Callable[[], bool], ours: Callable[..., Any]) -> Any:
    """To `ours(fn, *args, argnums, has_aux)`."""
    return _diverted(eager_transforms, "_vjp_with_argnums", is_ours, ours)


@contextlib.contextmanager
def diverting_jvp(is_ours: Callable[[], bool], jvp: Any, linearize: Any) -> Iterator[None]:
    """To `jvp(fn, args, tangents, argnums, strict, has_aux)` and `linearize(fn, *args)`."""
    with (
        _diverted(eager_transforms, "_jvp_with_argnums", is_ours, jvp),
        _diverted(torch.func, "linearize", is_ours, linearize),
    ):
        yield


@contextlib.contextmanager
def diverting_functional(is_ours: Callable[[], bool], prepare: Any, jacfwd: Any) -> Iterator[None]:
    """The steps of torch.autograd.functional that are more than calls of `autograd.grad`."""
    with (
        _diverted(torch.autograd.functional, "_grad_preprocess", is_ours, prepare),
        _diverted(torch.autograd.functional, "_jacfwd", is_ours, jacfwd),
    ):
        yield


@contextlib.contextmanager
def diverting_control_flow(is_ours: Callable[[], bool], cond: Any, scan: Any) -> Iterator[None]:
    """To `cond(predicate, if_true, if_false, operands)` and `scan(step, initial, xs, shared)`.

    Both public functions call their op under torch.compile, which takes the trace's modes away.
    """
    compile = torch.compile

    def uncompiled_op(model: Any = None, *args: Any, **kwargs: Any) -> Any:
        is_op = getattr(model, "__module__", None) in (CondOp.__module__, ScanOp.__module__)
        return model if is_op else compile(model, *args, **kwargs)

    def scan_op(_: Any, step: Any, initial: Any, xs: Any, additional_inputs: Any) -> Any:
        return scan(step, initial, xs, additional_inputs)

    def without_dynamo() -> Any:
        return contextlib.nullcontext("eager")

    with (
        _diverted(torch, "compile", is_ours, uncompiled_op),
        _diverted(torch._higher_order_ops.utils, "setup_compilation_env", is_ours, without_dynamo),
        _diverted(CondOp, "__call__", is_ours, lambda _, *args: cond(*args)),
        _diverted(ScanOp, "__call__", is_ours, scan_op),
    ):
        yield


def is_carry_of(step: Any, tree: Any) -> bool:
    """Whether `tree` has the structure of the initial carry, for the step that `scan` passes on."""
    return bool(flatten(tree)[1] == step.keywords["spec_init"])


def diverting_checkpoints(is_ours: Callable[[], bool], start: Callable[[], Any]) -> Any:
    """Calls `finish = start()` and `finish(result)` around one that is not reentrant."""
    name = "_checkpoint_without_reentrant_generator"
    name += "_impl" * hasattr(checkpoint, f"{name}_impl")
    theirs = getattr(checkpoint, name)

    def around(*args: Any, **kwargs: Any) -> Iterator[None]:
        finish = start()
        yield from theirs(*args, **kwargs)
        finish(sys._getframe(1).f_locals.get("ret"))  # which the generator is not sent

    return _diverted(checkpoint, name, is_ours, around)


def diverting_basis(is_ours: Callable[[], bool], ours: Callable[..., Any]) -> Any:
    """The one of torch.func's Jacobians, to `ours(tensors, sizes, chunk_size)`."""
    return _diverted(eager_transforms, "_chunked_standard_basis_for_", is_ours, ours)


def diverting_variables(is_ours: Callable[[], bool], ours: Callable[..., Any]) -> Any:
    kind = type(torch.autograd.Variable)
    return _diverted(kind, "__call__", is_ours, lambda _, *args, **kwargs: ours(*args, **kwargs))


def diverting_hooks(is_ours: Callable[[], bool], ours: Callable[..., Any]) -> Any:
    return _diverted(torch.Tensor, "register_hook", is_ours, ours)


def mapped_arguments(in_dims: Any, args: Any, fn: Any) -> Any:
    """The size of the batch, the axis of each leaf, the leaves, and their layout."""
    return _process_batched_inputs(in_dims, args, fn)


def diverting_from_numpy(is_ours: Callable[[], bool]) -> Any:
    return _diverted(torch, "from_numpy", is_ours, torch.as_tensor)


def diverting_checks(is_ours: Callable[[Any], bool], ours: Callable[[Any, Any], None]) -> Any:
    """`torch._check` and its like, by their condition, to `ours(condition, message)`."""
    theirs = torch._check_with

    def check_with(error_type: Any, cond: Any, message: Any) -> None:
        if is_ours(cond):
            ours(cond, message)
        else:
            theirs(error_type, cond, message)

    return mock.patch.object(torch, "_check_with", check_with)


def _has_setup_context(function: Any) -> bool:
    return function.setup_context is not torch.autograd.Function.setup_context


def run_forward(function: Any, context: Any, args: Any, kwargs: Any) -> Any:
    """As `Function.apply` does."""
    context._forward_cls = function
    with torch.no_grad():
        if not _has_setup_context(function):
            return function.forward(context, *args, **kwargs)
        result = function.forward(*args, **kwargs)
        function.setup_context(context, (*args, *kwargs.values()), result)
        return result


def diverting_functions(is_ours: Callable[[], bool], ours: Callable[..., Any]) -> Any:
    """`Function.apply(*args)` to `ours(function, *args)`.

    `apply` is native code, and is often bound long before a trace. It asks the class for its
    context's class, and then for `forward`, so the metaclass answers with one that is `ours`.
    """
    applied: dict[Any, bool] = {}  # the grad mode at the start of `apply`
    set_up: set[Any] = set()

    def forward(function: Any, has_grad: bool, /, *args: Any, **kwargs: Any) -> Any:
        gets_context = not _has_setup_context(function)
        with torch.set_grad_enabled(has_grad):
            result = ours(function, *args[gets_context:], **kwargs)
        if not gets_context:
            set_up.add(function)
        return result

    def attribute(function: Any, name: str) -> Any:
        if name == "_backward_cls" and is_ours():
            applied[function] = torch.is_grad_enabled()
        elif name == "forward" and function in applied and is_ours():
            return functools.partial(forward, function, applied.pop(function))
        elif name == "setup_context" and function in set_up and is_ours():
            set_up.remove(function)
            return lambda *_: None
        return type.__getattribute__(function, name)

    return mock.patch.object(FunctionMeta, "__getattribute__", attribute)


# torch.compile


@contextlib.contextmanager
def ignoring_compile() -> Iterator[None]:
    """In this block, a compiled function runs as it was written."""
    with (
        torch.compiler.set_stance("force_eager"),
        torch._dynamo.config.patch(error_on_nested_fx_trace=False),
    ):
        yield


def skip_frame(reason: str) -> Exception:
    """If a back end raises it, the function runs as it was written."""
    return torch._dynamo.exc.SkipFrame(reason)  # type: ignore[no-any-return]


def count_writes(tensor: Any) -> int:
    return int(tensor._version)


def register_backend(backend: Callable[..., Any], name: str) -> None:
    from torch._dynamo.backends import registry

    if name not in registry._BACKENDS:  # where an installed package's entry point puts it
        registry.register_backend(backend, name=name)


def add_to_each(totals: list[torch.Tensor], terms: list[torch.Tensor]) -> None:
    """In one launch."""
    torch._foreach_add_(totals, terms)
