// What each composite op means, in simpler ops.
#pragma once

#include "plait/graph/op.h"
#include "plait/trace/trace.h"

namespace plait::internal {

inline bool has_decomposition(Op op) { return info(op).family == Family::composite; }

// Records the decomposition of `op` in the current trace, where a Rewriting must be open. It may
// contain other composites, but decomposing those in turn comes to an end. Arithmetic on half types
// is done in f32 and rounded once.
Tensors decompose(Op op, const Tensors& operands, const Attributes& attributes);

}  // namespace plait::internal
