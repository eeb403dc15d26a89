"""What a function may do beside computing tensors. Whatever is not listed here is refused.

An op that computes tensors needs a converter or a decomposition instead.
"""

import functools
import math
import operator
import re
from typing import Any

import torch

from plait._torch import internals


def _found(owner: Any, names: str) -> set[Any]:
    return {getattr(owner, name) for name in names.split() if hasattr(owner, name)}


_PROPERTIES = """shape ndim dtype device layout itemsize nbytes names is_cpu is_cuda is_meta is_mps
is_xpu is_xla is_mtia is_ipu is_maia is_vulkan is_sparse is_sparse_csr is_mkldnn is_quantized
is_nested retains_grad grad_dtype"""
_METHODS = """size dim ndimension numel nelement stride dim_order element_size get_device
is_contiguous is_floating_point is_complex is_signed is_conj is_neg is_same_size has_names __len__
storage_offset is_inference __hash__ __repr__ __format__ __dir__"""
_FUNCTIONS = """numel is_floating_point is_complex is_signed is_conj is_neg is_same_size get_device
result_type promote_types can_cast device sym_float sym_int sym_max sym_min sym_not sym_ite sym_sum
sym_sqrt"""

# Calls that read only what a graph fixes: shapes, types and devices.
QUERIES = {
    *(member.__get__ for member in _found(torch.Tensor, _PROPERTIES)),
    *_found(torch.Tensor, _METHODS),
    *_found(torch, _FUNCTIONS),
    internals.PARSE_TO,
}

# Calls that need no op where they change nothing, or where there is nothing to compute.
MAY_DO_NOTHING = {
    *_found(torch.Tensor, "to cpu cuda type type_as float double half bfloat16 long int byte bool"),
    *_found(torch.Tensor, "contiguous __getitem__ __setitem__ __iter__ __pos__ tolist"),
    *_found(torch.Tensor, "char short"),
    *_found(torch, "as_tensor asarray"),
    torch.nn.functional.local_response_norm,
    internals.SET_GRAD_ENABLED,
}

# Ops without a result whose work is done when they are traced.
_FINISHED_OPS = _found(
    torch.ops.aten, "_assert_tensor_metadata sym_constrain_range sym_constrain_range_for_size"
)

# PyTorch's switches that choose among kernels or serve its own tools.
_HARMLESS_SWITCHES = re.compile(
    r"_?set_(grad_enabled|fwd_grad_enabled|multithreading_enabled|view_replay_enabled"
    r"|autocast_cache_enabled|num_threads|warnAlways|eval_frame\w*|skip_guard_eval_unsafe"
    r"|sdp_\w+|math_sdp_\w+|cudnn_\w+|cublas_\w+|mkldnn_\w+|onednn_\w+|nnpack_\w+"
    r"|float32_matmul_precision|fp32_precision_setter|graph_executor_optimize|tracing_state"
    r"|is_in_mode_without_ignore_compile_internals|fullgraph_compiled_frame_count)"
)

# What a subclass of autograd.Function may override. Plait derives `jvp` and `vmap` itself.
FUNCTION_MEMBERS = {
    *("apply", "forward", "setup_context", "backward", "vjp", "jvp", "vmap", "generate_vmap_rule"),
    *("boxed_grads_call", "clear_saved_tensors_on_access", "is_traceable", "name"),
}


def is_unknown_switch(name: str) -> bool:
    """For the name of one of PyTorch's native functions."""
    return name.startswith(("set_", "_set_")) and not _HARMLESS_SWITCHES.fullmatch(name)


def keeps_gradients(hook_or_mode: Any) -> bool:
    """Whether a hook for saved tensors, or a dispatch mode, only moves or recomputes values."""
    name = getattr(hook_or_mode, "__qualname__", "")
    return hook_or_mode.__module__ == "torch.utils.checkpoint" or name.startswith("save_on_cpu.")


def is_pure_python(target: Any) -> bool:
    """Whether `target` computes with numbers or trees, as the nodes of a trace may."""
    module = getattr(target, "__module__", None)
    if module == "torch":
        return bool(target.__name__.startswith("sym_"))
    return module in (operator.add.__module__, math.__name__) or target in _PURE_BUILTINS


_PURE_BUILTINS = (getattr, abs, min, max, round, int, float, bool, len, pow, tuple, list, slice)


def is_pytorchs(op: Any) -> bool:
    """Nothing is known of a custom operator: it may draw random numbers, or keep a state."""
    return op.namespace in ("aten", "prims", "prim")


@functools.cache
def only_computes(op: Any) -> bool:
    """Whether a call of `op` may be left out when nothing reads what it returns or writes."""
    if not internals.is_op(op):
        return is_pure_python(op)
    if op.namespace == "profiler" or op.overloadpacket in _FINISHED_OPS:
        return True
    schema = internals.schema_of(op)
    has_results = bool(schema.returns) or schema.is_mutable
    return has_results and (is_pytorchs(op) or internals.is_composite(op))
