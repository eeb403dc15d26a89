// How the ops in graph/subgraph_ops.def are applied to a whole batch.
#pragma once

#include "plait/graph/ir.h"
#include "plait/rewrite/batching/batch_replay.h"

namespace plait::internal {

// Records `node` for operands of which at least one is mapped. Some results may stay shared.
Batch map_subgraph_op(const Node& node, const Batch& operands);

}  // namespace plait::internal
