// Along which axes each op can be computed in parts, with nothing sent.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

#include "plait/rewrite/sharding/placement.h"

namespace plait::internal {

// Each rank applies the op to these parts of the operands, and gets these parts of the results. An
// operand without a cut is used whole. Of a result without one, the rank gets a term.
struct Split {
  std::vector<std::optional<Cut>> operands;
  std::vector<std::optional<Cut>> results;
};

// The split that takes operand `index` as it is cut, if there is one. Two have terms that do not
// just add up: those of amax and amin, and those of scatter_add, which each hold the first operand.
std::optional<Split> split_from_operand(const GraphData& graph, const Node& node, size_t index,
                                        Cut cut, const Ranks& ranks);

// The split that gives this part of the result, for the ops that are cheap to record again.
std::optional<Split> split_from_result(const GraphData& graph, const Node& node, Cut cut,
                                       const Ranks& ranks);

// The node's attributes for one part, whose shapes `part_of` gives.
Attributes local_attributes(const Node& node, const Split& split,
                            const std::function<Shape(const Shape&, Cut)>& part_of);

// Whether the op's decomposition works across the ranks with sums, where the op has no split.
bool decomposes_into_sums(Op op);

}  // namespace plait::internal
