#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "plait/graph/core/dim.h"
#include "plait/graph/graph.h"

namespace plait::internal {

// The text of a module whose function `main` computes `graph`. See docs/stablehlo.md.
// Each named size needs a value in `sizes`.
absl::StatusOr<std::string> to_stablehlo(const Graph& graph, const DimValues& sizes = {});

}  // namespace plait::internal
