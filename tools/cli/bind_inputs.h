// From the flags of `run` to an array for each of a graph's inputs.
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

// Reads --inputs, --convert-inputs, --random-inputs and --seed.
BoundGraph bind_inputs(const Graph& graph, const Arguments& arguments);

}  // namespace plait::internal::cli
