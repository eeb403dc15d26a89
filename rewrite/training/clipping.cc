#include "plait/rewrite/training/clipping.h"

#include <algorithm>
#include <cmath>

#include "plait/graph/core/element.h"
#include "plait/trace/ops.h"
#include "plait/trace/trace.h"

namespace plait::internal {

std::pair<Tensors, Tensor> clip_and_sum_flat(const Tensors& gradients, double max_norm,
                                             std::source_location location,
                                             const std::optional<Tensor>& weights) {
  const Call call("clip_and_sum", location);
  if (!(max_norm > 0)) call.fail("max_norm must be positive, but is ", max_norm, ".");
  if (gradients.empty()) call.fail("there is no gradient.");
  DType wide = f32;
  for (const Tensor& gradient : gradients) {
    const TensorType& type = call.type_of(gradient);
    if (!is_float(type.dtype) || type.rank() == 0 || type.shape[0] != gradients[0].shape()[0]) {
      call.fail("a gradient is ", to_string(type),
                ", but all must be floats with the same batch on axis 0.");
    }
    if (type.dtype == f64) wide = f64;
  }

  // A sum that is rounded to a half type moves by far more than one example's share.
  const AutocastScope keep_types({.enabled = false});
  Tensors widened;
  Tensor squares;
  double elements = 0;
  for (const Tensor& gradient : gradients) {
    const Tensor& x =
        widened.emplace_back(Trace::current().cast_if_needed(gradient, wide, kRuleCast));
    const Tensor own = record(Op::sum, {square(x)}, {{"axes", range(1, x.rank())}});
    squares = widened.size() == 1 ? own : squares + own;
    elements += static_cast<double>(Dim(product(tail(x.shape(), x.rank() - 1))).bounds().max);
  }
  const Tensor norms = sqrt(squares);
  // Squares that underflow must not make a norm too small for a tiny bound or a huge weight.
  const double lost = elements * (wide == f64 ? 0x1p-1022 : 0x1p-126);
  Tensor limits = sqrt(squares + lost);
  const Tensor factors =
      weights ? Trace::current().cast_if_needed(*weights, wide, kRuleCast) : Tensor();
  if (weights) limits *= abs(factors);
  const Tensor counts = is_finite(limits);
  // A tiny bound is lifted by a power of 2 until the sum is made, or scaled terms would underflow.
  const double lift = max_norm < 0x1p-30 ? std::exp2(std::min(-std::ilogb(max_norm), 100)) : 1;
  // Written so that an infinite `max_norm` gives 1, and a zero norm too.
  const Tensor ratios = maximum(limits / (max_norm * lift), 1 / lift);
  const Tensor scales = where(counts, weights ? factors / ratios : reciprocal(ratios), 0);

  Tensors sums;
  for (const Tensor& x : widened) {
    const Shape by_example = joined({x.shape()[0]}, Ints(x.rank() - 1, 1));
    // A scale of 0 is not enough, since 0 x NaN is NaN.
    const Tensor kept = where(reshape(counts, by_example), x, 0);
    sums.push_back(sum(kept * reshape(scales, by_example), 0));
    if (lift != 1) sums.back() *= 1 / lift;
  }
  return {sums, norms};
}

std::pair<Tensors, Tensor> clip_grad_norm_flat(Tensors gradients, double max_norm,
                                               std::source_location location) {
  const Call call("clip_grad_norm", location);
  if (!(max_norm > 0)) call.fail("max_norm must be positive, but is ", max_norm, ".");
  if (gradients.empty()) call.fail("there is no gradient.");
  const AutocastScope keep_types({.enabled = false});
  Trace& trace = Trace::current();
  Tensors norms;
  for (const Tensor& gradient : gradients) {
    const TensorType& type = call.type_of(gradient);
    if (!is_float(type.dtype))
      call.fail("a gradient is ", to_string(type), ", but must be a float.");
    norms.push_back(norm2(trace.cast_if_needed(gradient, accumulator_type(type.dtype), kRuleCast)));
  }
  const Tensor norm = norm2(stack(norms));
  const Tensor ratio = maximum((norm + 1e-6) / max_norm, 1);
  for (Tensor& gradient : gradients) {
    const Tensor wide = trace.cast_if_needed(gradient, ratio.dtype(), kRuleCast);
    gradient = trace.cast_if_needed(wide / ratio, gradient.dtype(), kRuleCast);
  }
  return {std::move(gradients), norm};
}

}  // namespace plait::internal
