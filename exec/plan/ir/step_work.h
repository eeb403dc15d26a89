// What a profile says of each step beside its time.
#pragma once

#include <vector>

#include "plait/exec/executable.h"
#include "plait/exec/plan/ir/routine.h"

namespace plait::internal {

// With the longest possible times.
std::vector<StepTime> untimed_steps(const Routine& routine);

}  // namespace plait::internal
