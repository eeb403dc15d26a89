// Made-up values for a graph's inputs.
#pragma once

#include <cstdint>
#include <vector>

#include "plait/graph/ir.h"

namespace plait::internal::cli {

inline constexpr int64_t kNoIndexLimit = INT64_MAX;

// For each input, the size of the shortest axis that it indexes, or kNoIndexLimit. This follows
// integers through any op, so it can be wrong for an index that is computed by arithmetic.
std::vector<int64_t> find_index_limits(const GraphData& graph);

// Depends only on the arguments, so it is the same on every machine, whatever other inputs there
// are. Floats are uniform from -1 to 1. An integer that is no index is a digit, unless it is
// unsigned, as keys and pixels are.
Array random_input(const NamedType& input, int64_t index_limit, uint64_t seed);

}  // namespace plait::internal::cli
