// Kernels that write a result over one of their inputs.
#pragma once

#include "plait/exec/plan/ir/plan.h"

namespace plait::internal {

// If `step` is a kernel that can write the buffer `target` over the buffer `source`, makes it read
// `target` instead and returns true. The caller must then give both buffers the same memory.
bool try_to_overwrite(Step& step, int source, int target);

// Does that for the largest buffers of the arena, in the step that reads them last.
void overwrite_dying_buffers(Routine& routine);

}  // namespace plait::internal
