// The text form of a graph: one typed node a line. docs/formats.md gives the syntax.
#pragma once

#include <iosfwd>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "plait/graph/graph.h"

namespace plait {

struct TextOptions {
  // Whether to show where nodes came from and which transforms were applied. Golden files leave
  // that out. Pins affect later rewrites, so they always show.
  bool provenance = true;
};

// Includes every constant. If memory runs out, the result is a comment that says so.
std::string to_text(const Graph& graph, const TextOptions& options = {});

// Parses and verifies. An error starts with "line:column: ".
absl::StatusOr<Graph> parse_text(std::string_view text);

std::ostream& operator<<(std::ostream& out, const Graph& graph);

}  // namespace plait
