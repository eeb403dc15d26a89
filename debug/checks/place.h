// Naming a node for a user.
#pragma once

#include <string>

#include "plait/graph/ir.h"

namespace plait::internal {

// A node or an input, perhaps in a subgraph.
struct Place {
  Graph graph;  // the innermost
  ValueId value = 0;
  std::string prefix = {};  // "7/body/" within the body of %7
};

// Null for an input.
const Node* node_at(const Place& place);

// "%7", "%x" or "%7/body/3".
std::string name_of(const Place& place);
// "%7 (linear, model.cc:42, in block3, of params.block3.w)", and for a backward node the node that
// it differentiates.
std::string brief_origin(const Place& place);

}  // namespace plait::internal
