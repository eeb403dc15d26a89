// Summing a scan's results as they come, instead of stacking them first.
#pragma once

#include "plait/graph/ir.h"

namespace plait::internal {

// Where all that is wanted of a stacked result are sums over its steps, the scan carries those, in
// f32 or wider. Between the two may stand reshapes, transposes, other reductions, elementwise ops
// with numbers, and the concat that ends a vmap in chunks. It is for a graph that will not be
// transformed again. Returns whether anything changed, and then leaves unused work and idle casts.
bool take_sums_in_scans(GraphData& graph);

}  // namespace plait::internal
