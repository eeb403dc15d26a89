#pragma once

#include "plait/graph/ir.h"

namespace plait::internal {

// The gradients of slices and gathers are mostly zeros. This adds them up without those zeros:
// neighbouring pads become a concat, and a scatter_add starts from what it was to be added to. That
// changes the order of a sum and the sign of a zero, and so needs relaxed numerics.
GraphData without_added_zeros(GraphData graph);

}  // namespace plait::internal
