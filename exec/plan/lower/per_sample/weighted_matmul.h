// The sum over examples of weight * L'R.
#pragma once

#include <optional>

#include "plait/exec/plan/lower/per_sample/gram_norms.h"

namespace plait::internal {

// What a term's weights come to, each as [batch, 1, 1].
struct Weighting {
  std::optional<Tensor> scale;
  std::optional<Tensor> keeps;

  // `x` has three axes, and the batch as the outer part of the first.
  Tensor scaled(const Tensor& x) const;
  Tensor masked(const Tensor& x) const;
};

// Whether a kernel of Plait's applies the weights to its sums. If not, a factor is scaled.
bool weighs_the_sums(DType dtype, int64_t groups, int64_t tokens, const PlanOptions& options);

// From factors [batch x groups, tokens, width] to [groups, rows, columns], in f32 or wider.
Tensor weighted_matmul(Factors factors, const Weighting& weighting, int64_t batch,
                       const PlanOptions& options);

}  // namespace plait::internal
