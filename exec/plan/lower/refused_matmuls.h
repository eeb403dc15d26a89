// What takes the place of a matrix product that cuBLASLt has no kernel for.
#pragma once

#include "plait/exec/plan/ir/plan.h"
#include "plait/graph/ir.h"

namespace plait::internal {

// `product` is a lowered dot_general or linear.
bool is_refused(const GraphData& graph, const Node& product, bool adds_bias,
                const PlanOptions& options);

// Whether it is refused, and a product kernel can compute it.
bool falls_back_to_tiles(const GraphData& graph, const Node& product, const PlanOptions& options);

// Takes the bias out of a refused linear, and turns the other refused products into sums unless
// they fall back to tiles.
GraphData without_refused_matmuls(const GraphData& graph, const PlanOptions& options);

}  // namespace plait::internal
