// Looking at values within a graph, and at their derivatives. docs/debugging.md is the manual.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/graph/graph.h"

namespace plait {

// Does what calls of `tap(x, name)` in the program would have. A place is a value ("%7", or the
// name of an input or an output), a scope, in which * stands for any part of one level, or a source
// line ("model.py:42"). For the last two, it taps the values that leave the forward nodes there.
absl::StatusOr<Graph> tap(const Graph& graph, const std::vector<std::string>& places);

// Adds the output "tap.<scope>/<name>" for each tap, and "tap.grad.<scope>/<name>" or
// "tap.tangent.<scope>/<name>" for the derivatives that were taken through it. A scan stacks them.
absl::StatusOr<Graph> expose_taps(const Graph& graph);

}  // namespace plait
