// Moving out of a scan the casts that autocast puts on its weights.
#pragma once

#include "plait/graph/ir.h"

namespace plait::internal {

// Makes each narrowing cast of a shared value once, before the scan. It is for a graph that will
// not be transformed again, since the steps' cotangents would be summed and then rounded to the
// narrow type. Returns whether anything changed, and then leaves unused work.
bool hoist_shared_casts(GraphData& graph);

}  // namespace plait::internal
