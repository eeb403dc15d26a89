// Which loops over a batch a graph needs, and which of its axes is the batch.
#pragma once

#include <optional>
#include <vector>

#include "plait/rewrite/chunking/batch_flow.h"

namespace plait::internal {

struct BatchLoop {
  std::vector<NodeId> nodes;  // in order; one may be in several loops
  ValueIds results;           // that are needed in full
  double bytes = 0;           // of what its nodes compute for the whole batch
  std::vector<NodeId> then;   // the unsplit nodes that follow it
};

// Where work on the examples needs a sum over all of them, such as the count of a masked mean, an
// earlier loop gives that sum.
struct BatchLoops {
  BatchFlow flow;
  std::vector<BatchLoop> loops;  // first to last; some may be empty
  double saved_bytes = 0;        // of the values that no longer exist in full
};

// For the axis that saves the most, if any saves something.
std::optional<BatchLoops> find_batch_loops(const FlowLinks& links);

}  // namespace plait::internal
