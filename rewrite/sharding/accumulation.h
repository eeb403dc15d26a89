// What may be done to the terms of a sum before they are added up.
#pragma once

#include <cstddef>
#include <vector>

#include "plait/graph/ir.h"

namespace plait::internal {

// By value, how often nodes and outputs read it.
std::vector<int> count_reads(const GraphData& graph);

// Whether the op on terms of its operands, of type `dtype`, gives terms of its result, as exactly.
bool keeps_terms(const Node& node, DType dtype);

// Whether each step only adds to each carry, so that the order of the steps does not matter.
bool only_accumulates(const GraphData& body, size_t carries);

}  // namespace plait::internal
