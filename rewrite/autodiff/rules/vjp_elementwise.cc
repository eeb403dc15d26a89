// Derivatives of the elementwise ops. docs/transforms.md lists the choices at singular points.
#include <cmath>
#include <numbers>

#include "plait/rewrite/autodiff/rules/vjp_rules.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

constexpr double kErfSlopeAtZero = 2 * std::numbers::inv_sqrtpi;

Tensor unchanged(Site s) { return s.g; }

// The factors keep 1 - x * x from cancelling near 1.
Tensor one_minus_square(const Tensor& x) { return (1 - x) * (1 + x); }

// The sweep casts the cotangent of an automatic cast, where that is needed.
Tensor cast_back(Site s) {
  const std::string& reason = s.node.attributes.text("reason");
  return reason == kUserCast || reason == kRuleCast ? rule_cast(s.g, s.a.dtype()) : s.g;
}

Cotangent pow_by_base(Site s) {
  if (const std::optional<double>& exponent = s.numbers[1]) {
    if (*exponent == 0) return std::nullopt;
    if (*exponent == 1) return s.g;
    return s.g * (*exponent == 2 ? s.a : pow(s.a, *exponent - 1)) * *exponent;
  }
  // The guard covers only 0^0. One on every zero exponent would lose the mixed second derivative.
  const Tensor zero_base = s.a == 0;
  const Tensor base = where(logical_and(zero_base, s.b == 0), 1, s.a);
  return s.g * (s.b * pow(base, s.b - 1));
}

Tensor pow_by_exponent(Site s) {
  if (const std::optional<double>& base = s.numbers[0]; base && *base > 0) {
    return s.g * s.y * std::log(*base);
  }
  const Tensor zero_base = s.a == 0;
  return s.g * (s.y * log(where(logical_and(zero_base, s.b >= 0), 1, s.a)));
}

// `numerator / (a * a + b * b)`, whose squares would overflow f16 from 256 on. It is 0 at the
// origin.
Tensor over_squared_radius(const Tensor& numerator, Site s) {
  const Tensor a = widened(s.a);
  const Tensor b = widened(s.b);
  const Tensor squares = a * a + b * b;
  return numerator / where(squares == 0, 1, squares);
}

// a * a - 1 would cancel near 1, and overflow.
Tensor acosh_cotangent(Site s) {
  const Tensor scaled = s.g / sqrt(s.a + 1);
  return scaled / sqrt(s.a - 1);
}

// Near 0, the derivative of the factors would cancel.
Tensor atanh_cotangent(Site s) {
  const Tensor is_small = abs(s.a) < 0.5;
  const Tensor factored = one_minus_square(s.a);
  return s.g / where(is_small, 1 - s.a * s.a, factored);
}

// The exponential magnifies the rounding of the square.
Tensor erfc_cotangent(Site s) {
  // From here on the slope is 0 in every type, while the square's derivative could overflow.
  constexpr double kFlat = 30;
  const Tensor a = clamp(widened(s.a), -kFlat, kFlat);
  return s.g * (exp(-(a * a)) * -kErfSlopeAtZero);
}

// `own / hypot(own, other)`, which is 0 at the origin. From the ratio of the two, it holds where
// the hypotenuse overflows, and its derivative does not cancel where `own` is much the larger.
Tensor over_hypotenuse(const Tensor& own, const Tensor& other) {
  const Tensor a = widened(own);
  const Tensor b = widened(other);
  const Tensor size = abs(a);
  const Tensor leads = size >= abs(b);
  const Tensor larger = abs(where(leads, a, b));
  const Tensor divisor = where(larger == 0, 1, larger);
  const Tensor ratio = where(leads, b, a) / divisor;
  const Tensor numerator = where(leads, sign(a), ratio);
  return numerator / hypot(ratio, 1);
}

// For an operand of maximum or minimum: nothing where it `lost`, and half at a tie.
Tensor unless(const Tensor& lost, Site s) {
  const Tensor tie = s.a == s.b;
  return where(lost, 0, where(tie, s.g * 0.5, s.g));
}

}  // namespace

VjpTable elementwise_vjp_rules() {
  return {
      {Op::negate, partials([](Site s) { return -s.g; })},
      {Op::abs, partials([](Site s) { return s.g * sign(s.a); })},
      {Op::square, partials([](Site s) { return s.g * s.a * 2; })},
      // Reading the result lets the operand be freed, or never be stored.
      {Op::relu, partials([](Site s) { return where(s.y <= 0, 0, s.g); })},
      {Op::reciprocal, partials([](Site s) { return -(s.g * s.y) * s.y; })},
      {Op::sqrt, partials([](Site s) { return s.g / (s.y * 2); })},
      {Op::rsqrt, partials([](Site s) { return s.g * s.y * -0.5 / s.a; })},
      {Op::exp, partials([](Site s) { return s.g * s.y; })},
      {Op::expm1, partials([](Site s) { return s.g * exp(s.a); })},
      {Op::log, partials([](Site s) { return s.g / s.a; })},
      {Op::log1p, partials([](Site s) { return s.g / (s.a + 1); })},
      {Op::log2, partials([](Site s) { return s.g / s.a * std::numbers::log2e; })},
      {Op::log10, partials([](Site s) { return s.g * std::numbers::log10e / s.a; })},
      {Op::sin, partials([](Site s) { return s.g * cos(s.a); })},
      {Op::cos, partials([](Site s) { return -(s.g * sin(s.a)); })},
      {Op::tan, partials([](Site s) { return s.g * (1 + s.y * s.y); })},
      {Op::asin, partials([](Site s) { return s.g / sqrt(one_minus_square(s.a)); })},
      {Op::acos, partials([](Site s) { return -(s.g / sqrt(one_minus_square(s.a))); })},
      {Op::atan, partials([](Site s) { return s.g / (1 + s.a * s.a); })},
      {Op::sinh, partials([](Site s) { return s.g * cosh(s.a); })},
      {Op::cosh, partials([](Site s) { return s.g * sinh(s.a); })},
      {Op::tanh, partials([](Site s) { return s.g * one_minus_square(s.y); })},
      {Op::asinh, partials([](Site s) { return s.g / hypot(s.a, 1); })},
      {Op::acosh, partials(acosh_cotangent)},
      {Op::atanh, partials(atanh_cotangent)},
      {Op::erf, partials([](Site s) { return s.g * exp(-(s.a * s.a)) * kErfSlopeAtZero; })},
      {Op::erfc, partials(erfc_cotangent)},
      {Op::erfinv, partials([](Site s) { return s.g * exp(s.y * s.y) / kErfSlopeAtZero; })},
      {Op::sigmoid, partials([](Site s) { return s.g * (s.y * (1 - s.y)); })},
      {Op::cast, partials(cast_back)},

      {Op::add, partials(unchanged, unchanged)},
      {Op::bias_add, partials(unchanged, unchanged)},
      {Op::subtract, partials(unchanged, [](Site s) { return -s.g; })},
      {Op::multiply, partials([](Site s) { return s.g * s.b; }, [](Site s) { return s.g * s.a; })},
      {Op::divide,
       partials([](Site s) { return s.g / s.b; }, [](Site s) { return -(s.g / s.b) * s.y; })},
      {Op::remainder, partials(unchanged, [](Site s) { return -(s.g * floor_divide(s.a, s.b)); })},
      {Op::pow, partials(pow_by_base, pow_by_exponent)},
      {Op::atan2, partials([](Site s) { return s.g * over_squared_radius(s.b, s); },
                           [](Site s) { return -(s.g * over_squared_radius(s.a, s)); })},
      {Op::hypot, partials([](Site s) { return s.g * over_hypotenuse(s.a, s.b); },
                           [](Site s) { return s.g * over_hypotenuse(s.b, s.a); })},
      {Op::maximum, partials([](Site s) { return unless(s.a < s.b, s); },
                             [](Site s) { return unless(s.b < s.a, s); })},
      {Op::minimum, partials([](Site s) { return unless(s.a > s.b, s); },
                             [](Site s) { return unless(s.b > s.a, s); })},
      {Op::where, partials(
                      nullptr, [](Site s) { return where(s.a, s.g, 0); },
                      [](Site s) { return where(s.a, 0, s.g); })},
  };
}

}  // namespace plait::internal
