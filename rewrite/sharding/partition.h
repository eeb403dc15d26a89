// Recording one rank's part of a graph of the whole batch: the sweep behind data_parallel.
#pragma once

#include <vector>

#include "plait/rewrite/sharding/placement.h"

namespace plait::internal {

using Placements = std::vector<Placement>;

// The outputs of `graph`. The first are placed as `wanted`, and the others as they come.
PlacedValues partition(const GraphData& graph, const PlacedValues& inputs, const Ranks& ranks,
                       const Placements& wanted = {});

// The results of a node that holds graphs, or of a barrier.
PlacedValues partition_subgraph_op(const Node& node, const PlacedValues& operands,
                                   const Ranks& ranks);

}  // namespace plait::internal
