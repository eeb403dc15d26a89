// How long a plan takes, well enough to choose between two ways to save memory.
#pragma once

#include <vector>

#include "plait/exec/plan/ir/routine.h"

namespace plait::internal {

// A while_loop counts as one round.
std::vector<double> seconds_of_steps(const Routine& routine, const Target& target);
double seconds_of(const Routine& routine, const Target& target);

}  // namespace plait::internal
