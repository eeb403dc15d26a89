#pragma once

#include "plait/exec/plan/ir/draft.h"

namespace plait::internal {

// Fails, and says where, unless the draft is well-formed in its present form.
void verify(const Draft& draft);

}  // namespace plait::internal
