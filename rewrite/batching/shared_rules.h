// Custom rules on values that all examples of a batch share. Such a rule applies once, to the sum
// of the examples' cotangents. Unless it is linear, the sum over chunks of a batch would differ.
#pragma once

#include "plait/graph/ir.h"
#include "plait/trace/lists.h"

namespace plait::internal {

struct SharedRules {
  // The unmapped results of the nodes that are or hold a custom_vjp with a rule that is not linear.
  ValueIds values;
  // Whether there is another inside a mapped node, from which it cannot be taken out.
  bool some_are_nested = false;
};

SharedRules find_shared_rules(const GraphData& graph, const Flags& mapped_inputs);

}  // namespace plait::internal
