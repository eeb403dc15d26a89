#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/graph/graph.h"

namespace plait {

struct DecomposeOptions {
  // By their names in the text form, where every op of your own is a "composite". By default all.
  std::vector<std::string> ops = {};
};

// Replaces composite ops with the simpler ops that define them, in subgraphs too. Autocast and the
// planner then see only those, so types and speed may change. `compile` does not need it.
absl::StatusOr<Graph> decompose(const Graph& graph, const DecomposeOptions& options = {});

}  // namespace plait
