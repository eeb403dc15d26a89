// Rewrites that make a graph smaller. They keep every input and change no value, signed zeros and
// NaNs included. The result may be transformed again, so they leave casts and autocast's decisions
// alone; `compile` goes further.
#pragma once

#include "absl/status/statusor.h"
#include "plait/graph/graph.h"

namespace plait {

// Removes the nodes that no output depends on.
absl::StatusOr<Graph> remove_dead_code(const Graph& graph);

// Keeps one of each set of nodes that apply the same op to the same operands.
absl::StatusOr<Graph> merge_common_nodes(const Graph& graph);

// Both of the above, and algebra: composes chains of views, and drops ops that do nothing.
absl::StatusOr<Graph> simplify(const Graph& graph);

}  // namespace plait
