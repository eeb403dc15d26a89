// Whether a user's derivative rule may be transposed.
#pragma once

#include "plait/graph/ir.h"
#include "plait/trace/lists.h"

namespace plait::internal {

// Whether each output is linear in the flagged inputs, so zero where those are. It goes by the ops
// alone, also in subgraphs: `t + 1 - 1` does not pass.
bool is_linear_in(const GraphData& graph, const Flags& inputs);

}  // namespace plait::internal
