// On CUDA, scatter_add adds atomically, so updates that meet are summed in an order that varies.
#pragma once

#include "plait/graph/ir.h"
#include "plait/trace/replayer.h"

namespace plait::internal {

// Sums a float scatter_add's updates for each element first, in a fixed order. One update then
// carries the sum and the others -0.0, which changes nothing whenever it is added. The result may
// hold composites. A rule for `replace_nodes`.
Tensors ordered_scatter(const Node& node, const Replayer& values);

}  // namespace plait::internal
