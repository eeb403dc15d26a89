#pragma once

#include "absl/status/statusor.h"
#include "plait/graph/graph.h"

namespace plait {

// Replaces the nodes that depend on no input with their values, unless that would make the graph
// much larger. Casts, and nodes whose type autocast could still change, are kept, so the result
// may be transformed again. `compile` folds those too.
absl::StatusOr<Graph> fold_constants(const Graph& graph);

}  // namespace plait
