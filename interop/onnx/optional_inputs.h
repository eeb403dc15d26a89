// An ONNX input that has an initialiser may be left out. In a graph it is a composite that gives
// the initialiser, which rewrites keep, and in which a run can put another value.
#pragma once

#include <map>
#include <string>

#include "plait/graph/ir.h"

namespace plait::internal::onnx {

// Turns the node of the initialiser into that composite. `is_fixed` says that the import has used
// its value, as for a shape, so that no other will do.
void make_optional_input(Node& constant, const std::string& name, bool is_fixed);

std::map<std::string, TensorType> find_optional_inputs(const Graph& graph);

// Each of `values` has the name and the type of an optional input.
Graph with_optional_inputs(const Graph& graph, const std::map<std::string, Array>& values);

}  // namespace plait::internal::onnx
