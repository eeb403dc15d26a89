// Which matmuls become generated kernels on CUDA. cuBLASLt multiplies faster, but a kernel
// can cast its operands and go on to work on its result, so it wins where memory is the limit.
#pragma once

#include <vector>

#include "plait/exec/plan/ir/options.h"
#include "plait/graph/ir.h"

namespace plait::internal {

// A kernel computes a factor once for each tile along the result's other side, from the L2 cache.
// That is about twice as fast as memory, and storing the factor would cost two passes there.
inline bool computes_factor_in_tiles(int64_t other_side) {
  constexpr int64_t kTile = 128;
  return ceil_div(other_side, kTile) <= 4;
}

// Whether the matmul, unless it is tiled, can become a FusedGemm.
bool may_take_an_epilogue(const GraphData& graph, const Node& matmul, const PlanOptions& options);

// By the result of each matmul in a lowered graph.
std::vector<bool> find_tiled_matmuls(const GraphData& graph, const PlanOptions& options);

}  // namespace plait::internal
