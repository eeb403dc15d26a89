#pragma once

#include <vector>

#include "plait/graph/ir.h"

namespace plait::internal {

inline bool only_rearranges(Op op) { return op == Op::reshape || op == Op::transpose; }

// The value that `value` is a reshape or transpose of, through any number of them, or the first on
// the way there that `ends_the_search`.
template <class Predicate>
ValueId root_of(const GraphData& graph, const std::vector<NodeId>& producers, ValueId value,
                const Predicate& ends_the_search) {
  while (producers[value] != kNoNode && !ends_the_search(value) &&
         only_rearranges(graph.nodes[producers[value]].op)) {
    value = graph.nodes[producers[value]].operands[0];
  }
  return value;
}

}  // namespace plait::internal
