// Decides which node of one graph became which node of another.
#pragma once

#include <vector>

#include "plait/graph/diff/outline.h"

namespace plait::internal {

// Each item's counterpart in the other graph, or kNoItem.
struct Matching {
  std::vector<ItemId> in_after;   // by item of `before`
  std::vector<ItemId> in_before;  // by item of `after`

  void add(ItemId before, ItemId after) {
    in_after[before] = after;
    in_before[after] = before;
  }
  bool operator==(const Matching&) const = default;
};

// Extends a matching of inputs and outputs to the nodes. Any matching gives a true diff; this one
// aims at a short one.
Matching match_nodes(const Outline& before, const Outline& after, Matching signature);

}  // namespace plait::internal
