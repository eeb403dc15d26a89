// Drawings of graphs. docs/diff.md describes them. These functions throw.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "plait/graph/diff/diff.h"
#include "plait/graph/graph.h"

namespace plait::internal {

// For Graphviz.
std::string to_dot(const Graph& graph);

// A number for each node of the outermost graph, by which the page can shade them.
struct Overlay {
  enum class Unit : uint8_t { microseconds, relative_error };

  Unit unit;
  std::vector<double> by_node;
};

// One page that needs no other file. `title` is any text, such as the graph's path.
std::string to_html(const Graph& graph, const std::string& title = "graph",
                    const std::vector<Overlay>& overlays = {});
// Both graphs in one drawing, with a list of the changes.
std::string to_html(const GraphDiff& difference, const std::string& title = "diff");

}  // namespace plait::internal
