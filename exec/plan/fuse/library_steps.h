#pragma once

#include "plait/exec/plan/fuse/storage.h"

namespace plait::internal {

// In a lowered graph.
bool is_library_call(Op op);

// Adds the step for such a node, after whatever puts its operands into a layout that it can read.
void add_library_step(const Node& node, Storage& storage);

// The addition of a bias that is all that becomes of `product`'s result, if cuBLASLt can do it too.
const Node* bias_addition_after(const Node& product, const ValueTable& values);
// Adds one step for both, in the place of the addition.
void add_product_with_bias(const Node& product, const Node& addition, Storage& storage);

}  // namespace plait::internal
