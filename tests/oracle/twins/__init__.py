"""The op samples of tests/laws, written again with PyTorch's own ops.

Each module has a table TWINS, with the names of the op_samples file that it is named after.
"""

from collections.abc import Callable, Sequence

from torch import Tensor

Twin = Callable[..., Sequence[Tensor]]
