"""PyTorch's tensors and NumPy's arrays as Plait's own, without a copy where their layout allows."""

import functools
import math
import sys
from typing import Any, NamedTuple

import numpy as np

from plait import _core
from plait._error import Error

if not hasattr(_core, "Array"):  # Python has taken the folder of stubs for the module.
    raise ImportError("Plait's extension is not built for this Python. Run `pip install .`.")

# PyTorch and NumPy agree on these.
_LONG_NAMES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "i64": "int64",
    "i32": "int32",
    "i16": "int16",
    "i8": "int8",
    "u32": "uint32",
    "u8": "uint8",
    "bool": "bool",
}
_SHORT_NAMES = {name: short for short, long in _LONG_NAMES.items() for name in (short, long)}


class TensorType(NamedTuple):
    """An element type, such as "f32", and a shape."""

    dtype: str
    shape: tuple[Any, ...]  # of ints, and of a Dim for a named size

    def __repr__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


def dtype_name(dtype: object) -> str:
    """Plait's name for an element type of PyTorch's or NumPy's, or for a name of one."""
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    if name not in _SHORT_NAMES:
        raise Error(f"Plait has no element type {name}. It has {', '.join(_LONG_NAMES)}.")
    return _SHORT_NAMES[name]


def numpy_dtype(name: str) -> Any:
    if name == "bf16":
        import ml_dtypes

        return ml_dtypes.bfloat16
    return np.dtype(_LONG_NAMES[name])


def torch_dtype(name: str) -> Any:
    return getattr(sys.modules["torch"], _LONG_NAMES[name])


@functools.cache
def _torch_dtypes() -> frozenset[Any]:
    return frozenset(map(torch_dtype, _LONG_NAMES))


def torch_tensor_class() -> Any:
    """For isinstance. Nothing is a tensor before PyTorch is imported."""
    return getattr(sys.modules.get("torch"), "Tensor", ())


def plain_tensor_classes() -> tuple[Any, ...]:
    """Those that the extension reads in place. Each other value takes `to_array`."""
    torch = sys.modules.get("torch")
    return (torch.Tensor, torch.nn.Parameter) if torch else ()


def borrow_tensor(tensor: Any, stream: _core.Stream | None = None) -> _core.Array:
    """`tensor` is a result of `dense_tensor`. On CUDA, its memory follows `stream`'s order."""
    # Unlike Tensor.__dlpack__, this takes a tensor that requires grad, and queues nothing.
    return _core.borrow(sys.modules["torch"].to_dlpack(tensor), stream)


def dense_tensor(tensor: Any) -> Any:
    """`tensor` itself if its memory holds just its values, in row-major order, or else a copy."""
    torch = sys.modules["torch"]
    if tensor.dtype not in _torch_dtypes():
        dtype_name(tensor.dtype)
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise Error("it is sparse or nested, and Plait takes only dense tensors.")
    if tensor.is_meta:
        raise Error("it is on the meta device, and so has no values.")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise Error(f"it is a {type(tensor).__name__}, whose memory need not hold its values.")
    if tensor.data_ptr() % tensor.element_size():  # as in a mapped safetensors file
        return tensor.detach().clone(memory_format=torch.contiguous_format)
    if tensor.is_contiguous() and not tensor.is_neg():
        return tensor
    return tensor.detach().resolve_neg().contiguous()


def borrow_ndarray(array: Any) -> _core.Array:
    """Copies `array` only if it is strided, misaligned or in the other byte order."""
    if isinstance(array, np.ma.MaskedArray):
        raise Error("it is a masked array. Pass its filled() form.")
    dtype = array.dtype.newbyteorder("=")
    holds_bf16 = dtype_name(dtype) == "bf16"
    array = np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])
    return _core.borrow(array.view(np.uint16) if holds_bf16 else array, None, holds_bf16)


def tensor_as_ndarray(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    if tensor.dtype is torch.bfloat16:
        return tensor.cpu().view(torch.uint16).numpy().view(numpy_dtype("bf16"))
    return tensor.cpu().numpy()


def number_as_ndarray(number: float, dtype: str) -> Any:
    """A Python number takes the input's element type, unless that would change its kind."""
    is_float = dtype in ("f64", "f32", "f16", "bf16")
    if (isinstance(number, float) and not is_float) or isinstance(number, bool) != (
        dtype == "bool"
    ):
        raise Error(f"it must be {dtype}, but is the {type(number).__name__} {number}.")
    if not _fits(number, dtype):
        raise Error(f"{number} does not fit into {dtype}.")
    return np.array(float(number) if is_float else number, numpy_dtype(dtype))


def _fits(number: float, dtype: str) -> bool:
    """NumPy 1 would wrap an integer, and any NumPy makes a large float infinite."""
    if dtype in ("i64", "i32", "i16", "i8", "u32", "u8"):
        limits = np.iinfo(numpy_dtype(dtype))
        return bool(limits.min <= number <= limits.max)
    if isinstance(number, float) and not math.isfinite(number):
        return True
    if abs(number) > sys.float_info.max:
        return False
    with np.errstate(over="ignore"):
        return math.isfinite(np.array(float(number), numpy_dtype(dtype)))


def to_array(value: Any) -> _core.Array:
    """A tensor or an array on the host. It may share the memory of `value`."""
    if isinstance(value, torch_tensor_class()):
        tensor = dense_tensor(value)
        return borrow_tensor(tensor if tensor.is_cpu else tensor.detach().cpu())
    if isinstance(value, np.ndarray | np.generic):
        return borrow_ndarray(np.asanyarray(value))
    raise Error(f"it must be a PyTorch tensor or a NumPy array, but is a {type(value).__name__}.")


def to_ndarray(array: _core.Array) -> Any:
    """A copy."""
    dtype, shape = array.type()
    copy = np.empty(shape, numpy_dtype(dtype))
    borrow_ndarray(copy).copy_from(array)
    return copy


def make_secure_key(seed: int | None = None) -> Any:
    """A secret key for one step of private training: eight uint32 from the operating system.

    A seed is for tests: its key protects nobody.
    """
    if seed is not None and not 0 <= seed < 2**64:
        raise Error(f"make_secure_key: the seed must be from 0 to 2**64 - 1, but is {seed}.")
    return to_ndarray(_core.make_secure_key(seed))


def poisson_batch(examples: int, rate: float, key: Any) -> Any:
    """The rows of a batch, as a NumPy array. Each example is in it with the probability `rate`."""
    return np.array(_core.poisson_batch(examples, rate, to_array(key)), np.int64)


def make_key(seed: int) -> Any:
    """The key of random numbers that C++'s make_key gives: a NumPy array of two uint32."""
    if not 0 <= seed < 2**64:
        raise Error(f"make_key: the seed must be from 0 to 2**64 - 1, but is {seed}.")
    return np.array([seed & 0xFFFFFFFF, seed >> 32], np.uint32)
