// Faster forms of some convolutions on a GPU. Each is empty for one that it does not suit.
#pragma once

#include <optional>

#include "plait/exec/plan/ir/options.h"
#include "plait/graph/core/shape.h"
#include "plait/trace/trace.h"

namespace plait::internal {

// A convolution's three shapes, without their leading axes.
struct Geometry {
  int64_t batch;  // all leading axes together
  int64_t groups;
  Shape input;
  Shape weight;
  Shape output;

  bool is_depthwise() const { return groups > 1 && weight[0] == groups && weight[1] == 1; }
  int64_t spatial_rank() const { return std::ssize(input) - 2; }
  Shape spatial(const Shape& shape) const { return tail(shape, spatial_rank()); }
};

// A window of one pixel makes a plain matmul, which unlike cuDNN can take an epilogue.
std::optional<Tensor> as_pointwise_matmul(const Node& node, const Tensors& operands,
                                          const Geometry& g, const PlanOptions& options);

// cuDNN is slow on an image of a few channels. If the windows hardly overlap, it pays to make
// channels of a window's width.
std::optional<Tensor> with_window_as_channels(const Node& node, const Tensors& operands,
                                              const Geometry& g, const PlanOptions& options);

// cuDNN's fast kernels need multiples of 8 channels, and in small groups a power of two.
std::optional<Tensor> with_padded_channels(const Node& node, const Tensors& operands,
                                           const Geometry& g, const PlanOptions& options);

}  // namespace plait::internal
