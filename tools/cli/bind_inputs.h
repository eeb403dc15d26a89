// From the flags of `run` to an array for each of a graph's inputs.
#pragma once

#include <vector>

#include "plait/graph/array.h"
#include "plait/graph/graph.h"
#include "plait/tools/cli/command.h"

namespace plait::internal::cli {

// Reads --inputs, --convert-inputs, --random-inputs and --seed.
std::vector<Array> bind_inputs(const Graph& graph, const Arguments& arguments);

}  // namespace plait::internal::cli
