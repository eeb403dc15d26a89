#pragma once

#include <optional>
#include <vector>

#include "plait/exec/plan/ir/task.h"
#include "plait/exec/plan/target.h"

namespace plait::internal {

// Makes one loop of a nest that reduces nothing. Axes that always go together then no longer keep
// it from a kernel that cuts them elsewhere.
void coalesce_loops(Statement& statement);

// Whether launching it would take about as long as its work.
bool is_small(const Statement& statement);

// One kernel that does the work of `statements`, given in the order in which they would run, or
// nothing if there is no loop nest in which each reads only what its own row has computed. A single
// statement always succeeds. An instruction's `argument` is still a buffer of the plan.
std::optional<Kernel> merge_statements(const std::vector<const Statement*>& statements,
                                       const Target& target);

}  // namespace plait::internal
