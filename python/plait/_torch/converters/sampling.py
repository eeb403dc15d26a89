"""Reading an image or a volume between its pixels."""

from plait._core import Tensor, ops
from plait._torch.converters.registry import Call, converts


@converts("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sample(
    _: Call, x: Tensor, grid: Tensor, mode: int, padding: int, aligns_corners: bool
) -> Tensor:
    interpolation = ("linear", "nearest", "cubic")[mode]
    outside = ("zeros", "border", "reflection")[padding]
    return ops.grid_sample(x, grid, interpolation, outside, aligns_corners)
