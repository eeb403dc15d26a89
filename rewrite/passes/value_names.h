// How users name a value of a graph.
#pragma once

#include <optional>
#include <string>

#include "plait/graph/ir.h"

namespace plait::internal {

// Reads "7", "%7", or the name of an input, an output or a tap.
std::optional<ValueId> find_value(const GraphData& graph, const std::string& name);
// The same, but it fails in the name of `caller`.
ValueId value_named(const char* caller, const GraphData& graph, const std::string& name);

// Its name within its scope: "block3/h", and for a derivative "grad.block3/h".
std::string name_of_tap(const Node& tap);

}  // namespace plait::internal
