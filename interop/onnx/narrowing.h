// The bounds to try where a node cannot be imported for all values of its named sizes.
#pragma once

#include <vector>

#include "plait/graph/core/shape.h"

namespace plait::internal::onnx {

// Bounds under which `sizes` are simpler, with those that leave out the fewest values first.
std::vector<DimNames> narrower_bounds(const Ints& sizes);

}  // namespace plait::internal::onnx
