// Turns a graph with named sizes into one of fixed shapes that serves all smaller sizes.
#pragma once

#include "plait/graph/core/dim.h"
#include "plait/graph/ir.h"

namespace plait::internal {

// The result has the types that `graph` has at `largest`, and a last input with the real sizes, in
// the order of their names. An input or output holds its real elements, in row-major order, at its
// start. The rest of an input may be anything, and shows in no result. Every real size must be
// positive.
//
// It throws an Error of kUnimplemented if an op has no rule, or a size may shrink as a name grows.
GraphData pad_graph(const GraphData& graph, const DimValues& largest);

// The inputs of a padded graph.
std::vector<Array> with_sizes(std::vector<Array> inputs, const DimValues& sizes);

}  // namespace plait::internal
