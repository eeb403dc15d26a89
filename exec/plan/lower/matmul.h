// A dot_general seen as a stack of matrix products.
#pragma once

#include <vector>

#include "plait/exec/plan/ir/index.h"
#include "plait/graph/ir.h"
#include "plait/trace/trace.h"

namespace plait::internal {

struct MatmulAxes {
  struct Side {
    Ints batch;
    Ints contracted;
    Ints free;
  };

  MatmulAxes(const Attributes& attributes, const Types& operands);

  Side lhs;
  Side rhs;
  Side result;  // `contracted` has the left operand's free axes, and `free` the right one's
};

// `x` with each of three groups of axes merged into one.
Tensor as_stack(const Tensor& x, const Ints& stack, const Ints& rows, const Ints& columns);

// The attributes of [B, M, K] times [B, K, N].
Attributes batched_axes();
// That product. `dtype` is the operands' type or their accumulator's.
Tensor batched_matmul(const Tensor& lhs, const Tensor& rhs, DType dtype);

// The same, as elementwise products and their sum.
Tensor matmul_as_sum(const Tensor& lhs, const Tensor& rhs, DType dtype);

// To what an odd axis of a half factor is padded, so that its rows start at multiples of 16 bytes.
int64_t aligned_extent(int64_t size);

// Nodes that keep each element, in the order in which they apply: reshapes, transposes and casts.
using ViewPath = std::vector<const Node*>;

// Where an element of `source` lies in row-major order at the end of `path`. Variable `i` counts
// through the axes `groups[i]`, and an axis in no group is at 0.
Index position_after(const GraphData& graph, ValueId source, const std::vector<Ints>& groups,
                     const ViewPath& path);

}  // namespace plait::internal
