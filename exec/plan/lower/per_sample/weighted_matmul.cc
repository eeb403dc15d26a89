#include "plait/exec/plan/lower/per_sample/weighted_matmul.h"

#include <algorithm>

#include "plait/exec/plan/lower/matmul.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/graph/core/element.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

Tensor by_example(const Tensor& x, const Tensor& weight) {
  return reshape(x, {weight.size(0), -1, x.size(2)});
}

// [batch x groups, tokens, width] to [groups, batch x tokens, width].
Tensor with_batch_as_tokens(const Tensor& factor, int64_t batch) {
  return as_stack(reshape(factor, {batch, -1, factor.size(1), factor.size(2)}), {1}, {0, 2}, {3});
}

Tensor with_a_scaled_factor(Factors factors, const Weighting& weighting, int64_t batch) {
  const DType dtype = factors.left.dtype();
  const DType wide = accumulator_type(dtype);
  const bool scales_left = factors.left.size(2) < factors.right.size(2);
  Tensor& narrow = scales_left ? factors.left : factors.right;
  const bool is_split = weighting.scale && is_half(dtype);
  narrow = weighting.scaled(narrow);
  // Both, since 0 x NaN is NaN.
  factors = {weighting.masked(factors.left), weighting.masked(factors.right)};
  if (is_split) {
    // Tokens may cancel, and then a factor that is rounded again breaks the clipping bound. The
    // rest that rounding leaves over goes through the same product.
    const Tensor high = converted(narrow, dtype);
    narrow = concat({high, converted(narrow - converted(high, wide), dtype)}, 2);
  }
  const Tensor left = swap_axes(with_batch_as_tokens(factors.left, batch), 1, 2);
  Tensor total = batched_matmul(left, with_batch_as_tokens(factors.right, batch), wide);
  if (!is_split) return total;
  const int64_t axis = scales_left ? 1 : 2;
  const int64_t half = total.size(axis) / 2;
  const Tensor high = slice(total, axis, 0, half);
  return high + slice(total, axis, half, 2 * half);
}

// The one that wastes least, if a narrower tile fetches more for each product.
int64_t tile_width(int64_t columns) {
  const auto cost = [&](int64_t width) { return ceil_div(columns, width) * (width + 64); };
  return std::ranges::min({192, 128, 64}, {}, cost);
}

Tensor with_weighted_sums(const Factors& factors, const Weighting& weighting,
                          const Target& target) {
  constexpr int64_t kLeastTokensOfAPart = 4096;
  const int64_t batch = factors.left.size(0);
  const int64_t tokens = factors.left.size(1);
  const int64_t rows = factors.left.size(2);
  const int64_t columns = factors.right.size(2);
  const int64_t width = tile_width(columns);
  // The sums of all layers run side by side, so only a long one is cut into parts to fill the
  // device.
  const int64_t tiles = ceil_div(rows, 2 * kGemmPartLines) * ceil_div(columns, width);
  const int64_t wanted = std::max<int64_t>(target.multiprocessors / tiles, 1);
  const int64_t sharing = tokens <= 32 ? 4 : 1;
  const int64_t each =
      ceil_div(std::max(ceil_div(batch, wanted), ceil_div(kLeastTokensOfAPart, tokens)), sharing) *
      sharing;
  const Tensor terms =
      record_builtin("weighted_matmul",
                     {with_aligned_rows(factors.left), with_aligned_rows(factors.right),
                      weighting.scale ? flatten(*weighting.scale) : ones({batch}),
                      weighting.keeps ? flatten(*weighting.keeps) : ones({batch}, boolean)},
                     TensorType{f32, {ceil_div(batch, each), rows, columns}},
                     {{"examples_each", each}, {"tile_width", width}});
  return terms.size(0) == 1 ? terms : unsqueeze(sum(terms, 0), 0);
}

}  // namespace

Tensor Weighting::scaled(const Tensor& x) const {
  if (!scale) return x;
  return reshape(by_example(converted(x, accumulator_type(x.dtype())), *scale) * *scale, x.shape());
}

Tensor Weighting::masked(const Tensor& x) const {
  return keeps ? reshape(where(*keeps, by_example(x, *keeps), 0), x.shape()) : x;
}

bool weighs_the_sums(DType dtype, int64_t groups, int64_t tokens, const PlanOptions& options) {
  constexpr int64_t kLeastTokens = 8;  // It multiplies 16 at a time.
  return has_per_sample_kernels(dtype, options) && groups == 1 && tokens >= kLeastTokens;
}

Tensor weighted_matmul(Factors factors, const Weighting& weighting, int64_t batch,
                       const PlanOptions& options) {
  const Tensor& left = factors.left;
  return (weighting.scale || weighting.keeps) &&
                 weighs_the_sums(left.dtype(), left.size(0) / batch, left.size(1), options)
             ? with_weighted_sums(factors, weighting, options.target)
             : with_a_scaled_factor(std::move(factors), weighting, batch);
}

}  // namespace plait::internal
