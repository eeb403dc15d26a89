// Buffers to which one kernel writes the same values.
#pragma once

#include "plait/exec/plan/ir/plan.h"

namespace plait::internal {

// Keeps one of each such pair, if only library calls read the other. Fusion makes them when it
// puts a recomputed activation back into the kernel of its original.
void drop_twin_buffers(Routine& routine);

}  // namespace plait::internal
