// The type rules that subgraph_ops.def names.
#pragma once

#include "plait/graph/type_rules.h"

namespace plait::internal {

TypeRuleFunction call_type, cond_type, scan_type, while_loop_type, barrier_type;

}  // namespace plait::internal
