#pragma once

#include "plait/rewrite/batching/batch_replay.h"

namespace plait::internal {

// Returns the results of a custom_call node, each with the batch on axis 0.
Tensors map_custom_call(const Node& node, const Batch& operands);

}  // namespace plait::internal
