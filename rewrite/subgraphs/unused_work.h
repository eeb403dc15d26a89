// Dead code elimination that sees into subgraphs, and other edits of them.
#pragma once

#include <functional>

#include "plait/graph/ir.h"
#include "plait/trace/lists.h"

namespace plait::internal {

// `without_dead_nodes`, also inside subgraphs. A branch, a loop or a checkpoint loses the results
// that nothing reads, and the operands that only those need.
GraphData without_unused_work(GraphData graph);

// The same, of the graph with only the flagged outputs.
GraphData with_only_outputs(GraphData graph, const Flags& outputs);

// By input: whether a node or an output reads it.
Flags read_inputs(const GraphData& graph);

// Replaces each graph that a node of `graph` holds with `rewrite` of it.
void rewrite_subgraphs(GraphData& graph, const std::function<GraphData(GraphData)>& rewrite);

}  // namespace plait::internal
