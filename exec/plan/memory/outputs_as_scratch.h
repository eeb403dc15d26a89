#pragma once

#include "plait/exec/plan/ir/plan.h"

namespace plait::internal {

// A backward pass needs the most memory at its start, when none of its gradients is written yet.
// This moves buffers that are alive at the arena's peak into outputs that are written after them.
void lodge_in_outputs(Routine& routine);

}  // namespace plait::internal
