// Taking a part out of a graph. docs/debugging.md is the manual.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/graph/graph.h"

namespace plait {

// A node is taken if it meets all that are given. A value is "%7", as in the text form, or the
// name of an input, an output or a tap.
struct ExtractOptions {
  std::string scope = {};              // It is in this scope, forward or backward.
  std::vector<std::string> from = {};  // It depends on one of these values, which become inputs.
  std::vector<std::string> to = {};    // One of these depends on it, and they are the outputs.
};

// What the part reads of the rest becomes an input. Without `to`, what the rest reads of it
// becomes an output. The value %7 is then called "v7".
absl::StatusOr<Graph> extract(const Graph& graph, const ExtractOptions& options);

}  // namespace plait
