// From the flags of a command to an array for each of a graph's inputs.
#pragma once

#include <vector>

#include "plait/graph/core/array.h"
#include "plait/graph/graph.h"
#include "plait/tools/cli/command.h"

namespace plait::internal::cli {

struct BoundGraph {
  Graph graph;  // with the values that were given for an ONNX model's optional inputs
  std::vector<Array> inputs;
};

Flag sizes_flag();
// The graph with the values of --sizes.
Graph read_sizes(const Graph& graph, const Arguments& arguments);

// --inputs, --convert-inputs, --random-inputs, --seed and --sizes.
std::vector<Flag> input_flags();
BoundGraph bind_inputs(const Graph& whole, const Arguments& arguments);

}  // namespace plait::internal::cli
