// Op names as users type them.
#pragma once

#include <string>

#include "plait/graph/op.h"

namespace plait::internal {

// Fails on an unknown name, and suggests the nearest one.
Op op_named(const std::string& name);

}  // namespace plait::internal
