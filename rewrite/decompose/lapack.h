// The primitives of graph/linalg_ops.def, from routines that promise only what LAPACK's do.
#pragma once

#include "plait/trace/subgraph.h"

namespace plait::internal {

// Gives `routine` only matrices of f32 or f64 that have elements.
Tensors in_working_type(Op op, Tensors operands, const Types& results, const Body& routine);

// The same, and adds what LAPACK leaves open: the other triangle, signs, and the results of a
// failure. For eigh and svd, `routine` gets finite matrices, which are symmetric and not wide
// respectively.
Tensors around_lapack_call(Op op, const Tensors& operands, const Types& results,
                           const Body& routine);

}  // namespace plait::internal
