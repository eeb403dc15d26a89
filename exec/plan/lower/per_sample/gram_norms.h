// The norm of L'R from the Gram matrices of L and R, with a bound on what rounding does to it.
#pragma once

#include <optional>

#include "plait/exec/plan/ir/options.h"
#include "plait/graph/attributes.h"
#include "plait/trace/tensor.h"

namespace plait::internal {

// The windows of a convolution's input, as [stack, positions, window x channels].
struct Patches {
  Tensor image;  // [stack, channels, spatial...]
  Ints low;      // padding
  Ints high;
  Attributes unfold;
};

// [stack, tokens, rows] and [stack, tokens, columns]. For a scatter_add, `left` is [stack, tokens,
// 1] and holds each token's row.
struct Factors {
  Tensor left;
  Tensor right;
  std::optional<Patches> patches = std::nullopt;  // that `right` is
};

inline bool has_per_sample_kernels(DType dtype, const PlanOptions& options) {
  return options.target.architecture == 90 && options.optimizations.per_sample_kernels &&
         is_half(dtype);
}
// As those kernels take a factor.
Tensor with_aligned_rows(const Tensor& factor);

// For each of the stack, the squared norm of the sum of both terms, in f32 or wider. It is raised
// where rounding could make it too small: a term that is divided by its root, and summed from its
// factors, has a norm of at most 1.001.
Tensor squared_norms(const std::optional<Factors>& dense, const std::optional<Factors>& sparse,
                     const PlanOptions& options);
// The same where the first term is made in full, as [stack, rows, columns] in f32 or wider.
Tensor squared_norms_of_made(const Tensor& made, const Factors& sparse, const PlanOptions& options);

}  // namespace plait::internal
