// Which matrix products become generated kernels on CUDA. cuBLASLt multiplies faster, but a kernel
// can cast its operands and go on to work on its result, so it wins where memory is the limit.
#pragma once

#include <vector>

#include "plait/exec/plan/ir/plan.h"
#include "plait/graph/ir.h"

namespace plait::internal {

// A kernel computes a factor once for each tile along the result's other side.
inline constexpr int64_t kMaxSideForComputedFactor = 256;

// By the result of each product in a lowered graph.
std::vector<bool> find_tiled_products(const GraphData& graph, const PlanOptions& options);

// Cuts a long product with a small result into a stack of shorter ones, and their sum.
GraphData split_long_products(const GraphData& graph, const PlanOptions& options);

}  // namespace plait::internal
