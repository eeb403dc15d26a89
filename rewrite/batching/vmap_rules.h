// How each op is applied to a whole batch.
#pragma once

#include <cstdint>
#include <vector>

#include "plait/graph/ir.h"
#include "plait/trace/trace.h"

namespace plait::internal {

// A node of which at least one operand is mapped. A mapped operand has the batch on axis 0.
struct MappedNode {
  Op op;
  Attributes attributes;  // for one example
  Tensors operands;
  std::vector<bool> is_mapped;  // by operand
  int64_t size;                 // of the batch
};

// Records the node for the batch, and returns results with the batch on axis 0. A rule records the
// node's own op and views, which is why autocast may come before or after.
Tensors apply_vmap_rule(const MappedNode& node);

// `x` once for each example.
Tensor repeated(const Tensor& x, int64_t size);

}  // namespace plait::internal
