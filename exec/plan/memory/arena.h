#pragma once

#include <vector>

#include "plait/exec/plan/ir/plan.h"

namespace plait::internal {

inline constexpr int kNeverUsed = -1;

// For each buffer, the positions of the first and the last step that use it.
struct Lifetimes {
  std::vector<int> first_use;
  std::vector<int> last_use;
};

Lifetimes find_lifetimes(const Routine& routine);

// Gives each arena buffer that a step uses an offset, reusing the memory of dead ones. Reuse makes
// a step wait for the earlier users, so `for_branches` spends a little memory to put it off.
void lay_out_arena(Routine& routine, bool for_branches);

}  // namespace plait::internal
