// Each rank computes the whole values for itself. If roundings varied, the replicas would drift.
#pragma once

#include "plait/graph/graph.h"

namespace plait::internal {

// The graph with a fixed order in the scatters of whole values.
Graph with_ordered_whole_scatters(const Graph& graph);

// Whether cuDNN works on whole values, which only `deterministic` makes repeatable.
bool replicas_need_deterministic(const Graph& graph);

}  // namespace plait::internal
