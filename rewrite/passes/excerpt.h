// Some nodes of a graph as a graph of their own.
#pragma once

#include <vector>

#include "plait/graph/ir.h"

namespace plait {
struct ExtractOptions;
}

namespace plait::internal {

struct Excerpt {
  Graph graph;
  ValueIds inputs;  // the whole graph's value for each input
};

// What the nodes in `keep` read of the others becomes an input, but a constant is copied. By
// default the outputs are what the others or the whole graph's outputs read. Inputs and outputs
// keep their names, and the value %7 is called "v7".
Excerpt cut_out(const GraphData& graph, std::vector<bool> keep, ValueIds outputs = {});

// That of `extract`.
Excerpt cut_out(const GraphData& graph, const ExtractOptions& options);

// `graph` with these values as its outputs, and only the nodes that they need.
Graph with_outputs(GraphData graph, const ValueIds& values);

}  // namespace plait::internal
