// The reference's collectives. They only copy bytes between the ranks, and add in f64 or i64.
#pragma once

#include <vector>

#include "plait/exec/communicator.h"
#include "plait/graph/ir.h"

namespace plait::internal {

// While it lives, the reference on this thread is that communicator's rank. Otherwise it is alone.
class ReferenceRank {
 public:
  explicit ReferenceRank(const Communicator& communicator);
  ReferenceRank(const ReferenceRank&) = delete;
  ReferenceRank& operator=(const ReferenceRank&) = delete;
  ~ReferenceRank();

 private:
  const Communicator* outer_;
};

std::vector<Array> evaluate_collective(const Node& node, const std::vector<Array>& operands,
                                       const Types& results);

// Fails if the cond or while_loop holds a collective, and the ranks differ in its predicate.
void check_ranks_agree(const Node& control, bool predicate);

}  // namespace plait::internal
