// Decompositions of activations, and of the losses that compare element with element. Their
// derivatives come from these formulas too, so no branch may overflow, even where it is not taken.
#include <cmath>
#include <numbers>

#include "plait/rewrite/decompose/rules.h"
#include "plait/trace/ops.h"

namespace plait::internal::decompositions {
namespace {

// log(1 + exp(-|x|)). `abs` would have no slope at zero. This takes the positive side's, and with
// callers that branch on the same `is_negative`, derivatives of every order are right there.
Tensor softplus_excess(const Tensor& x, const Tensor& is_negative) {
  return log1p(exp(where(is_negative, x, -x)));
}

// The logarithms would cancel near 1/2, and 2x - 1 is exact only from 1/4 on.
Tensor log_odds(const Tensor& x) {
  const Tensor is_small = x < 0.25;
  const Tensor small = where(is_small, x, 0.25);
  const Tensor of_rest = atanh(where(is_small, 0.5, x) * 2 - 1) * 2;
  const Tensor of_complement = log1p(-small);
  return where(is_small, log(small) - of_complement, of_rest);
}

Tensors reduced(const Tensor& losses, const Attributes& attributes) {
  const Ints& axes = attributes.ints("axes");
  if (axes.empty()) return {losses};
  return attributes.flag("mean") ? mean({losses}, attributes) : Tensors{sum(losses, axes)};
}

}  // namespace

Tensors gelu(const Tensors& operands, const Attributes&) {
  const Tensor& x = operands[0];
  return {x * ((erf(x * (std::numbers::sqrt2 / 2)) + 1) * 0.5)};
}

Tensors gelu_tanh(const Tensors& operands, const Attributes&) {
  // (1 + tanh(y)) / 2 is sigmoid(2 y), which is cheaper and does not cancel for a negative y.
  constexpr double kScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubicWeight = 0.044715;
  // From here on the sigmoid is exactly 0 or 1, while the cube could overflow.
  constexpr double kSaturation = 25;
  const Tensor& x = operands[0];
  const Tensor bounded = clamp(x, -kSaturation, kSaturation);
  const Tensor inner = bounded * (bounded * bounded * (kScale * kCubicWeight) + kScale);
  return {x * sigmoid(inner)};
}

Tensors silu(const Tensors& operands, const Attributes&) {
  return {operands[0] * sigmoid(operands[0])};
}

Tensors log_sigmoid(const Tensors& operands, const Attributes&) {
  const Tensor& x = operands[0];
  const Tensor is_negative = x < 0;
  const Tensor excess = softplus_excess(x, is_negative);
  return {where(is_negative, x, 0) - excess};
}

Tensors softplus(const Tensors& operands, const Attributes& attributes) {
  const Tensor& x = operands[0];
  const double beta = attributes.real("beta");
  const Tensor is_negative = x < 0;
  const Tensor excess = softplus_excess(x * beta, is_negative) / beta;
  return {where(is_negative, 0, x) + excess};
}

Tensors elu(const Tensors& operands, const Attributes& attributes) {
  const Tensor& x = operands[0];
  const Tensor is_positive = x > 0;
  return {where(is_positive, x, expm1(where(is_positive, 0, x)) * attributes.real("alpha"))};
}

Tensors leaky_relu(const Tensors& operands, const Attributes& attributes) {
  const Tensor& x = operands[0];
  const Tensor is_positive = x > 0;
  return {where(is_positive, x, x * attributes.real("slope"))};
}

// 1 - epsilon may round to 1, so the upper bound is tested on 1 - x, which is exact.
Tensors logit(const Tensors& operands, const Attributes& attributes) {
  const Tensor& x = operands[0];
  const double epsilon = attributes.real("epsilon");
  if (epsilon == 0) return {log_odds(x)};
  const double bound = std::log1p(-epsilon) - std::log(epsilon);
  const Tensor is_low = x < epsilon;
  const Tensor is_high = 1 - x < epsilon;
  const Tensor inside = log_odds(where(logical_or(is_low, is_high), 0.5, x));
  return {where(is_low, -bound, where(is_high, bound, inside))};
}

// The only index in range is 0. The result reads it, so that the check is not dropped.
Tensors check(const Tensors& operands, const Attributes& attributes) {
  const Tensor fails = Trace::current().cast_if_needed(!operands[1], i64, kRuleCast);
  const Tensor zero = record(Op::check_index, {fails}, attributes.with("size", int64_t{1}));
  const Tensor& x = operands[0];
  return {x.dtype() == boolean ? logical_and(zero == 0, x) : where(zero == 0, x, 0)};
}

Tensors tap(const Tensors& operands, const Attributes& /*attributes*/) { return {operands[0]}; }

Tensors per_sample_gradient(const Tensors& operands, const Attributes& /*attributes*/) {
  return operands;
}

Tensors dropout(const Tensors& operands, const Attributes& attributes) {
  const double kept_share = 1 - attributes.real("rate");
  return {where(operands[1], operands[0] * (kept_share == 0 ? 0 : 1 / kept_share), 0)};
}

Tensors mse_loss(const Tensors& operands, const Attributes& attributes) {
  const Tensor error = operands[0] - operands[1];
  return reduced(error * error, attributes);
}

Tensors l1_loss(const Tensors& operands, const Attributes& attributes) {
  return reduced(abs(operands[0] - operands[1]), attributes);
}

Tensors huber_loss(const Tensors& operands, const Attributes& attributes) {
  const double delta = attributes.real("delta");
  const Tensor error = operands[0] - operands[1];
  const Tensor slope = clamp(error, -delta, delta);
  return reduced(slope * (error - slope * 0.5), attributes);
}

Tensors binary_cross_entropy_with_logits(const Tensors& operands, const Attributes& attributes) {
  const Tensor& logits = operands[0];
  const Tensor opposite = -operands[1];
  const Tensor is_negative = logits < 0;
  const Tensor excess = softplus_excess(logits, is_negative);
  return reduced(where(is_negative, opposite, opposite + 1) * logits + excess, attributes);
}

}  // namespace plait::internal::decompositions
