#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "plait/graph/graph.h"

namespace plait::internal {

// The text of a module whose function `main` computes `graph`. See docs/stablehlo.md.
absl::StatusOr<std::string> to_stablehlo(const Graph& graph);

}  // namespace plait::internal
