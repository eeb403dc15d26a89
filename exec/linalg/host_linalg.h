// The primitives of graph/linalg_ops.def on the host. They are computed in f64.
#pragma once

#include <cstdint>
#include <span>

#include "plait/exec/linalg/linalg_call.h"
#include "plait/graph/op.h"

namespace plait::internal {

// With every argument row-major.
LinalgCall describe_linalg(Op op, const Attributes& attributes, const Types& operands);

// Computes matrices `begin` to `end` of the batch.
void run_linalg(const LinalgCall& call, std::span<void* const> arguments, int64_t begin,
                int64_t end);

}  // namespace plait::internal
