#pragma once

#include "plait/exec/plan/storage.h"

namespace plait::internal {

// In a lowered graph.
bool is_library_call(Op op);

// Adds the step for such a node, after whatever puts its operands into a layout that it can read.
void add_library_step(const Node& node, Storage& storage);

}  // namespace plait::internal
