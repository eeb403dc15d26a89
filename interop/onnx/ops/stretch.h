// Resize along an axis with a named size. There is no table of positions then, so the graph
// computes them, as exact fractions.
#pragma once

#include <string>

#include "plait/interop/onnx/ops/steps.h"

namespace plait::internal::onnx {

struct Stretch {
  Dim size;
  // The scale is to / from.
  Dim from;
  Dim to;
};

Stretch stretch_by(Dim old_size, double scale);

// The texts are values of Resize's attributes. An empty `rounding` is that of opset 10.
Tensor stretched_nearest(const Tensor& x, int64_t axis, const Stretch& stretch,
                         const std::string& coordinates, std::string rounding);
Tensor stretched_linear(const Tensor& x, int64_t axis, const Stretch& stretch,
                        const std::string& coordinates);

}  // namespace plait::internal::onnx
