// The structural difference between two graphs. docs/diff.md describes it.
#pragma once

#include <iosfwd>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "plait/graph/graph.h"

namespace plait {
namespace internal {
struct Alignment;
}  // namespace internal

// Never changes, and is cheap to copy.
class GraphDiff {
 public:
  // Of two empty graphs.
  GraphDiff();
  explicit GraphDiff(internal::Alignment alignment);

  // Whether the graphs are the same.
  bool empty() const;

  // For the library's own use, like the constructor above.
  const internal::Alignment& alignment() const { return *alignment_; }

 private:
  std::shared_ptr<const internal::Alignment> alignment_;
};

// Provenance, the order of nodes and the names inside subgraphs do not count. Everything else does.
// Fails only if a graph is malformed or memory runs out.
absl::StatusOr<GraphDiff> diff(const Graph& before, const Graph& after);

// Only the changes to nodes in this scope, on either side. Fails if neither graph has the scope.
absl::StatusOr<GraphDiff> within_scope(const GraphDiff& difference, const std::string& scope);

struct DiffTextOptions {
  bool color = false;  // with a terminal's escape codes
  bool summary =
      false;  // in place of the lines, how many of each op were added, removed or changed
};

// The lines that differ and then a count of them, or "" if the graphs are the same.
std::string to_text(const GraphDiff& difference, const DiffTextOptions& options = {});
// One JSON object and a line end.
std::string to_json(const GraphDiff& difference);

std::ostream& operator<<(std::ostream& out, const GraphDiff& difference);

// GoogleTest prints a graph with this. It gives only the start of a long one, which would bury the
// difference that follows it in a failure.
void PrintTo(const Graph& graph, std::ostream* out);  // NOLINT(readability-identifier-naming)

}  // namespace plait
