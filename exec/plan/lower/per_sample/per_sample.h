#pragma once

#include "plait/exec/plan/ir/plan.h"
#include "plait/graph/ir.h"

namespace plait::internal {

// Computes the norms and the weighted sum of per-sample gradients from their factors, so that the
// batch x parameters tensor is never made. It reassociates, and so needs relaxed numerics.
// docs/per_sample.md has the method and its accuracy.
GraphData factor_per_sample_sums(GraphData graph, const PlanOptions& options);

}  // namespace plait::internal
