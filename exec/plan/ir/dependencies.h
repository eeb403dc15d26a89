// Which steps of a routine may run at the same time.
#pragma once

#include <cstddef>
#include <vector>

#include "plait/exec/plan/ir/routine.h"

namespace plait::internal {

inline constexpr int kNoWorkspace = -1;

// For each step, the earlier ones that it must wait for: any order that respects these gives the
// same result. Steps with the same number in `workspaces` take turns too.
std::vector<std::vector<size_t>> find_dependencies(const Routine& routine,
                                                   const std::vector<int>& workspaces);

}  // namespace plait::internal
