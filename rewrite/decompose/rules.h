// The decompositions, each named after its op. decompose.cc widens half operands for them.
//
// A backward op recomputes its forward op's statistics with the very same ops, so that merging
// common nodes leaves one copy.
#pragma once

#include "plait/graph/attributes.h"
#include "plait/trace/trace.h"

namespace plait::internal::decompositions {

#define PLAIT_COMPOSITE(name, ...) \
  Tensors name(const Tensors& operands, const Attributes& attributes);
#include "plait/graph/ops.def"

// Slower than max_pool's decomposition, but with the op's derivative at ties.
Tensors max_pool_by_selection(const Tensors& operands, const Attributes& attributes);

}  // namespace plait::internal::decompositions
