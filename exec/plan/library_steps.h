#pragma once

#include "plait/exec/plan/storage.h"

namespace plait::internal {

// Adds the library call for a lowered dot_general or convolution, after whatever puts its operands
// in a layout that the library takes.
void add_library_step(const Node& node, Storage& storage);

}  // namespace plait::internal
