// The formulas of elementwise.def as host code.
#pragma once

#include <cmath>
#include <concepts>
#include <limits>
#include <numbers>
#include <type_traits>

#include "plait/graph/core/fail.h"
#include "plait/graph/op.h"

namespace plait::internal::formula {

// What a formula may call of <cmath>, declared here so that the Tensor functions of the same names
// cannot hide it.
// NOLINTBEGIN(misc-unused-using-decls)
using std::acos, std::acosh, std::asin, std::asinh, std::atan, std::atan2, std::atanh, std::cbrt,
    std::ceil, std::copysign, std::cos, std::cosh, std::erf, std::erfc, std::exp, std::exp2,
    std::expm1, std::fdim, std::floor, std::fmax, std::fmin, std::fmod, std::hypot, std::lgamma,
    std::log, std::log10, std::log1p, std::log2, std::logb, std::nextafter, std::pow, std::rint,
    std::sin, std::sinh, std::sqrt, std::tan, std::tanh, std::tgamma, std::trunc;
// NOLINTEND(misc-unused-using-decls)

// On CUDA it may be off in its last bit.
template <std::floating_point T>
T rough_reciprocal(T a) {
  return 1 / a;
}

// Halley's method, from Winitzki's estimate, which is within 1%.
template <std::floating_point T>
T erfinv(T a) {
  constexpr double kFit = 0.147;
  constexpr double kHalfRootPi = 0.5 / std::numbers::inv_sqrtpi;
  constexpr int kSteps = 4;
  const double x = std::abs(a);
  if (x == 1) return std::copysign(std::numeric_limits<T>::infinity(), a);
  const double logarithm = log1p(-x) + log1p(x);
  const double middle = 2 * std::numbers::inv_pi / kFit + logarithm / 2;
  double y = x < 0.5 ? x * kHalfRootPi : sqrt(sqrt(middle * middle - logarithm / kFit) - middle);
  for (int i = 0; i < kSteps; ++i) {
    // Near 1, erf has too few digits left.
    const double excess = x < 0.5 ? erf(y) - x : (1 - x) - std::erfc(y);
    const double step = excess * kHalfRootPi * exp(y * y);
    y -= step / (1 + y * step);
  }
  return std::copysign(static_cast<T>(y), a);
}

// Python's % and //. For integers, x % 0 is x, x // 0 is 0 and MIN // -1 wraps.
template <std::floating_point T>
T floored_remainder(T a, T b) {
  const T truncated = std::fmod(a, b);
  if (truncated == 0) return std::copysign(T(0), b);
  return (truncated < 0) != (b < 0) ? truncated + b : truncated;
}

template <std::floating_point T>
T floored_quotient(T a, T b) {
  if (b == 0) return a / b;
  // floor(a / b) would be one too large where the division rounds up to an integer.
  const T truncated = std::fmod(a, b);
  T quotient = (a - truncated) / b;
  if (truncated != 0 && (truncated < 0) != (b < 0)) quotient -= 1;
  if (quotient == 0) return std::copysign(T(0), a / b);
  const T whole = floor(quotient);
  return quotient - whole > T(0.5) ? whole + 1 : whole;
}

template <std::signed_integral T>
T floored_remainder(T a, T b) {
  if (b == 0) return a;
  if (b == -1) return 0;
  const T truncated = a % b;
  return truncated != 0 && (truncated < 0) != (b < 0) ? truncated + b : truncated;
}

template <std::signed_integral T>
T floored_quotient(T a, T b) {
  if (b == 0) return 0;
  if (b == -1) return static_cast<T>(-static_cast<std::make_unsigned_t<T>>(a));
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

template <class T>
using Wrapping = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>,
                                             std::type_identity<T>>::type;

// Bools are held as the integers 0 and 1.
template <class T>
constexpr bool holds(Domain domain) {
  if (domain == Domain::floating) return std::is_floating_point_v<T>;
  if (domain == Domain::integral || domain == Domain::truth) return std::is_integral_v<T>;
  return true;
}

// What the result column of elementwise.def says.
template <class T>
struct ResultTypes {
  using same = T;
  using predicate = bool;
};

// `apply` takes two operands for every op. A unary op ignores the second.
template <Op op, class T>
struct Formula;

#define PLAIT_UNARY(name, domain, result, cast_class, traits, aten, onnx, hlo, expression) \
  template <class T>                                                                       \
  struct Formula<Op::name, T> {                                                            \
    using U = Wrapping<T>;                                                                 \
    using Result = typename ResultTypes<T>::result;                                        \
    static Result apply(T a, [[maybe_unused]] T b) { return expression; }                  \
  };
#define PLAIT_BINARY PLAIT_UNARY
#include "plait/graph/elementwise.def"

// Calls `visitor` with the Formula of `op`, for T a float, a double or a signed integer.
template <class T, class Visitor>
auto with_formula(Op op, const Visitor& visitor) {
#define PLAIT_UNARY(name, domain, ...)                          \
  if constexpr (holds<T>(Domain::domain)) {                     \
    if (op == Op::name) return visitor(Formula<Op::name, T>{}); \
  }
#define PLAIT_BINARY PLAIT_UNARY
#include "plait/graph/elementwise.def"
  fail_internal(info(op).name, " has no formula for its operands' type.");
}

}  // namespace plait::internal::formula
