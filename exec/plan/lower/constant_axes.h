// Finds the axes along which a value only repeats itself.
#pragma once

#include <cstdint>

#include "plait/exec/plan/ir/def_use.h"

namespace plait::internal {

// Whether the few ops before `value` prove that it is the same at every position of `axis`.
bool is_constant_along(const DefUse& links, ValueId value, int64_t axis);

}  // namespace plait::internal
