// Derivatives of the reductions.
#include "plait/graph/core/element.h"
#include "plait/rewrite/autodiff/rules/vjp_rules.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

// `reduced` has the result's shape. With axes of size 1 put back, it broadcasts with the operand.
Tensor with_kept_axes(const Tensor& reduced, Site s) {
  if (reduced.rank() == 0) return reduced;
  return reshape(reduced, with_ones_at(s.a.shape(), s.ints("axes")));
}

Tensor spread(const Tensor& reduced, Site s) {
  return broadcast_to(with_kept_axes(reduced, s), s.a.shape());
}

Tensor mean_cotangent(Site s) {
  const Tensor share = widened(s.g) / product(picked(s.a.shape(), s.ints("axes")));
  return spread(Trace::current().cast_if_needed(share, s.a.dtype(), kRuleCast), s);
}

// Ties share the cotangent. Their count could overflow a half type.
Tensor extremum_cotangent(Site s) {
  const Tensor matches = s.a == with_kept_axes(s.y, s);
  const Tensor chosen = logical_or(matches, is_nan(s.a));
  const Tensor count = sum(rule_cast(chosen, accumulator_type(s.a.dtype())), s.ints("axes"));
  return where(chosen, with_kept_axes(s.g / count, s), 0);
}

// Where the norm is zero so is the operand, and any other divisor gives a zero gradient.
Tensor norm2_cotangent(Site s) {
  const Tensor direction = s.a / with_kept_axes(where(s.y == 0, 1, s.y), s);
  return with_kept_axes(s.g, s) * direction;
}

}  // namespace

VjpTable reduction_vjp_rules() {
  return {
      {Op::sum, partials([](Site s) { return spread(s.g, s); })},
      {Op::mean, partials(mean_cotangent)},
      {Op::amax, partials(extremum_cotangent)},
      {Op::amin, partials(extremum_cotangent)},
      {Op::norm2, partials(norm2_cotangent)},
  };
}

}  // namespace plait::internal
