// The planner's algebra as passes that users can name. Their results hold only the graph's own ops,
// and run on any device. Composites are decomposed first.
#pragma once

#include <string>
#include <vector>

#include "plait/graph/graph.h"

namespace plait::internal {

// `declined` gets a reason for each per-sample gradient that stays whole.
Graph factor_per_sample(const Graph& graph, std::vector<std::string>& declined);

Graph forward_laplacian(const Graph& graph);

}  // namespace plait::internal
