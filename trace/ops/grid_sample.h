// Reading an image or a volume between its elements. Half types are computed in f32.
#pragma once

#include <cstdint>

#include "plait/trace/tensor.h"

namespace plait {

enum class Interpolation : uint8_t { linear, nearest, cubic };

// What lies outside: zeros, the nearest element, or the mirror image.
enum class Outside : uint8_t { zeros, border, reflection };

struct GridSampleOptions {
  Interpolation interpolation = Interpolation::linear;
  Outside outside = Outside::zeros;
  // Whether -1 and 1 are the centres of the outermost elements, rather than their outer edges.
  bool align_corners = false;
};

// x [N, C, sizes...] and grid [N, points..., axes] give [N, C, points...], for one to three axes.
// A point has a coordinate from -1 to 1 for each of the sizes, the last size first.
Tensor grid_sample(const TensorArg& x, const Tensor& grid, const GridSampleOptions& options = {});

}  // namespace plait
