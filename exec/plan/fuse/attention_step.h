#pragma once

#include "plait/exec/plan/fuse/storage.h"

namespace plait::internal {

// The call of cuDNN for a lowered attention node. It reads operands where they are, if it can.
Step attention_step(const Node& node, Storage& storage);

}  // namespace plait::internal
