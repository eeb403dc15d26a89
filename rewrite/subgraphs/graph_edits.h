// For passes that add nodes to a graph without replaying it.
#pragma once

#include <functional>

#include "plait/graph/ir.h"

namespace plait::internal {

// Empties the graph's list of nodes and hands each to `add`, which appends it, or what replaces it,
// after any new nodes. Values keep their numbers, so the graph is still to be compacted.
void rebuild_nodes(GraphData& graph, const std::function<void(NodeId old_id, Node node)>& add);

// Names a subgraph's inputs and outputs by position.
void renumber_names(GraphData& subgraph);

}  // namespace plait::internal
