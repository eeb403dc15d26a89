// Ops that give the last axes of a tensor a new size, larger or smaller: {height, width} for
// images [N, C, H, W].
#pragma once

#include "plait/trace/tensor.h"

namespace plait {

// Along each axis, position i reads position floor(i * old size / new size).
Tensor upsample_nearest(const TensorArg& x, const Shape& size);

struct UpsampleOptions {
  // Whether the centres of the outermost elements stay in place, rather than their outer edges.
  bool align_corners = false;
};

// Linear interpolation along each axis: bilinear for two, and trilinear for three.
Tensor upsample_linear(const TensorArg& x, const Shape& size, const UpsampleOptions& options = {});

// Along each axis, position i is the mean of the elements that its share of the axis touches.
Tensor adaptive_avg_pool(const TensorArg& x, const Shape& size);

}  // namespace plait
