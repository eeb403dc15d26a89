#pragma once

#include <vector>

#include "plait/graph/ir.h"

namespace plait::internal {

// For each value, the node that reads it if that is its only use. Otherwise null, as for an output.
inline std::vector<const Node*> find_sole_readers(const GraphData& graph) {
  std::vector<const Node*> readers(graph.types.size());
  std::vector<bool> is_used(graph.types.size());
  for (const NamedValue& output : graph.outputs) is_used[output.value] = true;
  for (const Node& node : graph.nodes) {
    for (const ValueId operand : node.operands) {
      readers[operand] = is_used[operand] ? nullptr : &node;
      is_used[operand] = true;
    }
  }
  return readers;
}

}  // namespace plait::internal
