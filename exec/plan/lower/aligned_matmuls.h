#pragma once

#include "plait/graph/ir.h"

namespace plait::internal {

// cuBLASLt's fast kernels need the rows of half matrices to start at multiples of 16 bytes. This
// pads a long axis of a large product that would break that, such as a vocabulary of 50257, with
// zeros, and takes the result's own part.
GraphData with_aligned_products(const GraphData& graph);

}  // namespace plait::internal
