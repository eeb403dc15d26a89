#pragma once

#include "plait/exec/plan/plan.h"

namespace plait::internal {

// The last stage of planning: gives each intermediate buffer an offset in one arena. A buffer's
// space is free again after the last step that uses it.
void lay_out_arena(Routine& routine);

}  // namespace plait::internal
