// Where a node came from, for `inspect --node` and for the checks of `run`.
#pragma once

#include <string>

#include "plait/graph/io/json.h"
#include "plait/graph/ir.h"

namespace plait::internal::cli {

// A node or an input, perhaps in a subgraph.
struct Place {
  Graph graph;  // the innermost
  ValueId value = 0;
  std::string prefix = {};  // "7/body/" within the body of %7
};

// Reads "7", "%7", an input's or an output's name, or "7/body/3".
Place find_place(const Graph& graph, const std::string& name);

// What find_place reads, with a "%".
std::string name_of(const Place& place);
// "%7 (sqrt, model.cc:42)", and for a backward node the node that it differentiates.
std::string brief_origin(const Place& place);

std::string origin_as_text(const Place& place);
JsonObject origin_as_json(const Place& place);

}  // namespace plait::internal::cli
