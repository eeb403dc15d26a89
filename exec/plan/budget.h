// Finds the fastest plan that keeps within `CompileOptions::memory_budget`.
#pragma once

#include "plait/exec/plan/plan.h"

namespace plait::internal {

// The usual plan if that fits, and the smallest if none does. It leaves in `options.savings` what
// the plan was made with, and tries those first when it is called again.
Plan plan_for_budget(const Graph& graph, PlanOptions& options);

bool fits_budget(const Plan& plan, const PlanOptions& options);
// Fails with the plan's need, unless it fits.
void check_budget(const Plan& plan, const PlanOptions& options);

// `plan_for_budget`, and then `check_budget`.
Plan plan_within_budget(const Graph& graph, PlanOptions& options);

}  // namespace plait::internal
