// Computes a graph's batch a few examples at a time, in a loop that keeps only the sums over the
// examples and the values that are needed in full. The results are the same but for rounding.
//
// The graph has no calls, and is simplified for execution. An op that mixes the examples in any
// other way than by a sum or an extremum runs outside the loop, on the whole batch.
#pragma once

#include <cstdint>
#include <optional>

#include "plait/graph/ir.h"

namespace plait::internal {

// With more, a running sum in f32 would be less accurate than a reduction.
inline constexpr int64_t kMaxChunks = 1024;

// The size of the axis that `in_chunks` takes for the batch, if there is one.
std::optional<int64_t> find_batch_size(const GraphData& graph);

// Any further batch, such as one of boundary points, gets chunks of about as many bytes. The result
// is to be simplified.
GraphData in_chunks(GraphData graph, int64_t chunk_size);

}  // namespace plait::internal
