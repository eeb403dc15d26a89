"""PyTorch and JAX behind one set of operations, so that each workload is written once."""

import contextlib
import fcntl
from collections.abc import Callable
from pathlib import Path
from typing import Any

Tensor = Any
Function = Callable[..., Any]

COMPILE_MODES = {"compile": "reduce-overhead", "compile-max": "max-autotune"}


class Torch:
    def __init__(self, device: str, autocast: bool = True) -> None:
        import torch

        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = False
        self.torch, self.nn, self.device = torch, torch.nn.functional, device
        self.lowers = autocast
        self.version = f"PyTorch {torch.__version__}"
        self.grad, self.vmap, self.jvp = torch.func.grad, torch.func.vmap, torch.func.jvp
        self.relu, self.tanh, self.sqrt = torch.relu, torch.tanh, torch.sqrt
        self.matmul, self.linear, self.conv = torch.matmul, self.nn.linear, self.nn.conv2d
        self.cross_entropy = self.nn.cross_entropy

    def autocast(self, fn: Function, dtype: str) -> Function:
        scope, device, half = self.torch.autocast, self.device, getattr(self.torch, dtype)

        def lowered(*args: Any) -> Tensor:
            with scope(device, half):
                return fn(*args)

        return lowered if self.lowers else fn

    def max_pool(self, x: Tensor) -> Tensor:
        return self.nn.max_pool2d(x, 2)

    def group_norm(self, x: Tensor, groups: int, w: Tensor, b: Tensor) -> Tensor:
        return self.nn.group_norm(x, groups, w, b)

    def layer_norm(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        return self.nn.layer_norm(x, w.shape, w, b)

    def gelu(self, x: Tensor) -> Tensor:
        return self.nn.gelu(x, approximate="tanh")

    def embedding(self, table: Tensor, ids: Tensor) -> Tensor:
        return self.nn.embedding(ids, table)

    def causal_attention(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """On [batch, tokens, heads, width]."""
        by_head = [x.transpose(1, 2) for x in (q, k, v)]
        return self.nn.scaled_dot_product_attention(*by_head, is_causal=True).transpose(1, 2)

    def total(self, x: Tensor) -> Tensor:
        return x.sum(dtype=self.torch.float32)

    def at_most(self, x: Tensor, bound: float) -> Tensor:
        return x.clamp(max=bound)

    def put(self, array: Any) -> Tensor:
        return self.torch.from_numpy(array).to(self.device)

    def prepare(self, fn: Function, peer: str, inputs: list[Tensor]) -> Function:
        self.torch.backends.cudnn.benchmark = True
        if peer == "eager":
            return fn
        for x in inputs:
            self.torch._dynamo.mark_static_address(x)  # or each replay would copy it
        mode = COMPILE_MODES[peer]
        compiled: Function = self.torch.compile(fn, mode=mode, fullgraph=True, dynamic=False)
        return compiled

    def take_turns_in_tuning(self, lock: Path) -> None:
        """So that processes which compile side by side do not disturb each other's timings."""
        from torch._inductor.runtime.benchmarking import benchmarker

        time_kernel = benchmarker.benchmark_gpu

        has_turn = False

        def in_turn(*args: Any, **kwargs: Any) -> Any:
            nonlocal has_turn
            if has_turn:  # what is being timed may tune a kernel of its own
                return time_kernel(*args, **kwargs)
            with lock.open("w") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                has_turn = True
                try:
                    return time_kernel(*args, **kwargs)
                finally:
                    has_turn = False

        benchmarker.benchmark_gpu = in_turn

    def wait(self, _: Any) -> None:
        if self.device == "cuda":
            self.torch.cuda.synchronize()

    def steady_bytes(self, fn: Function, args: list[Any], peer: str) -> int | None:
        if self.device != "cuda":
            return None
        cuda = self.torch.cuda
        cuda.empty_cache()
        cuda.reset_peak_memory_stats()
        self.wait(fn(*args))
        # Replaying a CUDA graph allocates nothing; its memory shows only as reserved.
        return int(cuda.max_memory_allocated() if peer == "eager" else cuda.max_memory_reserved())

    def free_memory(self) -> None:
        self.torch.cuda.empty_cache()


class Jax:
    """JAX has no autocast, so this makes the casts of PyTorch's policy by hand."""

    def __init__(self, device: str, autocast: bool = True) -> None:
        import jax

        jax.config.update("jax_platforms", device)
        self.jax, self.np, self.device = jax, jax.numpy, device
        self.lowers = autocast
        self.dtype = "float32"  # of products
        self.version = f"JAX {jax.__version__}"
        self.grad, self.vmap, self.jvp = jax.grad, jax.vmap, jax.jvp
        self.relu, self.tanh, self.sqrt = jax.nn.relu, jax.numpy.tanh, jax.numpy.sqrt
        self.gelu, self.at_most = jax.nn.gelu, jax.numpy.minimum
        self.put, self.wait = jax.device_put, jax.block_until_ready

    def autocast(self, fn: Function, dtype: str) -> Function:
        def lowered(*args: Any) -> Tensor:
            with contextlib.ExitStack() as scope:
                scope.callback(setattr, self, "dtype", self.dtype)
                self.dtype = dtype
                return fn(*args)

        return lowered if self.lowers else fn

    def matmul(self, x: Tensor, y: Tensor) -> Tensor:
        no_tf32 = "highest" if self.dtype == "float32" else None
        return self.np.matmul(x.astype(self.dtype), y.astype(self.dtype), precision=no_tf32)

    def linear(self, x: Tensor, w: Tensor, b: Tensor = None) -> Tensor:
        product = self.matmul(x, w.T)
        return product if b is None else product + b.astype(self.dtype)

    def conv(self, x: Tensor, w: Tensor, b: Tensor, stride: int = 1, pad: int = 0) -> Tensor:
        y = self.jax.lax.conv_general_dilated(
            x.astype(self.dtype), w.astype(self.dtype), (stride, stride), [(pad, pad), (pad, pad)]
        )
        return y if b is None else y + b.astype(self.dtype)[:, None, None]

    def max_pool(self, x: Tensor) -> Tensor:
        return x.reshape(*x.shape[:2], x.shape[2] // 2, 2, x.shape[3] // 2, 2).max((3, 5))

    def standardize(self, x: Tensor) -> Tensor:
        return self.jax.nn.standardize(x.astype("float32"), epsilon=1e-5)

    def group_norm(self, x: Tensor, groups: int, w: Tensor, b: Tensor) -> Tensor:
        standard = self.standardize(x.reshape(len(x), groups, -1)).reshape(x.shape)
        return standard * w[:, None, None] + b[:, None, None]

    def layer_norm(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        return self.standardize(x) * w + b

    def embedding(self, table: Tensor, ids: Tensor) -> Tensor:
        return table[ids]

    def causal_attention(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        method = "cudnn" if self.device == "cuda" else "xla"
        return self.jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation=method)

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        wide = logits.astype("float32")
        of_labels = self.np.take_along_axis(wide, labels[:, None], -1)[:, 0]
        return (self.jax.nn.logsumexp(wide, -1) - of_labels).mean()

    def total(self, x: Tensor) -> Tensor:
        return x.sum(dtype="float32")

    def prepare(self, fn: Function, peer: str, inputs: list[Tensor]) -> Function:
        compiled: Function = self.jax.jit(fn)
        return compiled

    def steady_bytes(self, fn: Any, args: list[Any], peer: str) -> int | None:
        """From XLA's buffer assignment, since the allocator's peak includes tuning."""
        plan = fn.lower(*args).compile().memory_analysis()
        if plan is None:
            return None
        held = plan.argument_size_in_bytes + plan.output_size_in_bytes + plan.temp_size_in_bytes
        return int(held - plan.alias_size_in_bytes)

    def free_memory(self) -> None:
        pass
