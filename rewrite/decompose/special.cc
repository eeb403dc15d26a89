// Decompositions of special functions, from series and quadratures in f64. Their derivatives come
// from these formulas too, so each branch gets a harmless operand where it is not taken.
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

#include "plait/rewrite/decompose/rules.h"
#include "plait/rewrite/decompose/series.h"
#include "plait/trace/ops.h"

namespace plait::internal::decompositions {
namespace {

using std::numbers::pi;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// B2, B4 and so on.
constexpr std::array kBernoulli = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
// From where those reach f64's precision.
constexpr int kStirlingStart = 12;

// Pi times `x`, less whole half turns, which come off without rounding.
Tensor angle(const Tensor& x) { return (x - round(x)) * pi; }

Tensor inverse_power(const Tensor& base, int exponent) {
  const Tensor inverse = 1 / base;
  Tensor power = inverse;
  for (int k = 1; k < exponent; ++k) power = power * inverse;
  return power;
}

// What Stirling's series adds to (z - 1/2) log(z) - z + log(2 pi) / 2.
Tensor stirling_excess(const Tensor& z) {
  std::vector<double> terms;
  for (int k = 1; k <= std::ssize(kBernoulli); ++k) {
    terms.push_back(kBernoulli[k - 1] / (2 * k * (2 * k - 1)));
  }
  return polynomial(inverse_power(z, 2), terms) / z;
}

Tensor log_gamma_of_positive(const Tensor& z) {
  const Tensor is_small = z < kStirlingStart;
  const Tensor small = where(is_small, z, 1);
  const Tensor large = where(is_small, z + kStirlingStart, z);
  const Tensor stirling =
      (large - 0.5) * (log(large) - 1) + (std::log(2 * pi) - 1) / 2 + stirling_excess(large);
  Tensor rising = small + 1;
  for (int k = 2; k < kStirlingStart; ++k) rising = rising * (small + k);
  const Tensor of_rising = log(rising);
  const Tensor value = stirling - where(is_small, log(small) + of_rising, 0);
  const Tensor is_one = z == 1;
  return value - stop_gradient(where(logical_or(is_one, z == 2), value, 0));
}

Tensor log_gamma(const Tensor& x) {
  const Tensor is_negative = x < 0;
  const Tensor value = log_gamma_of_positive(where(is_negative, 1 - x, x));
  const Tensor reflected = std::log(pi) - log(abs(sin(angle(where(is_negative, x, 0.5))))) - value;
  const Tensor finite = where(is_negative, reflected, value);
  return where(x == -kInfinity, kInfinity, finite);
}

// The derivative of pi cot(pi x) of that order, as a polynomial in cot(pi x).
std::vector<double> cotangent_derivative(int order) {
  std::vector<double> terms = {0, pi};
  for (int step = 0; step < order; ++step) {
    std::vector<double> next(terms.size() + 1);
    for (int k = 1; k < std::ssize(terms); ++k) {
      next[k - 1] -= pi * k * terms[k];
      next[k + 1] -= pi * k * terms[k];
    }
    terms = next;
  }
  return terms;
}

// Without the sign (-1)^(order + 1).
Tensor polygamma_of_positive(const Tensor& z, int order) {
  const int start = kStirlingStart + order;
  const Tensor is_small = z < start;
  const Tensor small = where(is_small, z, 1);
  const Tensor large = where(is_small, z + start, z);
  std::vector<double> terms = {order > 0 ? factorial(order - 1) : 0, factorial(order) / 2};
  for (int k = 1; k <= std::ssize(kBernoulli); ++k) {
    terms.push_back(kBernoulli[k - 1] * factorial(2 * k + order - 1) / factorial(2 * k));
    terms.push_back(0);
  }
  terms.pop_back();
  Tensor total = polynomial(1 / large, terms);
  total = order > 0 ? total * inverse_power(large, order) : total - log(large);
  Tensor skipped = inverse_power(small, order + 1);
  for (int k = 1; k < start; ++k) skipped = skipped + inverse_power(small + k, order + 1);
  return total + where(is_small, skipped * factorial(order), 0);
}

Tensor polygamma_of(const Tensor& x, int order) {
  const Tensor is_negative = x < 0;
  const Tensor total = polygamma_of_positive(where(is_negative, 1 - x, x), order);
  const Tensor cotangent = 1 / tan(angle(where(is_negative, x, 0.25)));
  const Tensor reflected = -(polynomial(cotangent, cotangent_derivative(order)) + total);
  const double sign = order % 2 == 1 ? 1 : -1;
  const Tensor value = where(is_negative, reflected, total * sign);
  const Tensor is_whole = x == round(x);
  if (order == 0) return where(logical_and(is_whole, is_negative), kNaN, value);
  return where(logical_and(is_whole, x <= 0), sign * kInfinity, value);
}

// By the Euler-Maclaurin formula, for x > 1 and q > 0.
Tensor zeta_of_positive(const Tensor& x, const Tensor& q) {
  constexpr int kSummed = 16;
  const Tensor exponent = -x;
  Tensor total = pow(q, exponent);
  for (int k = 1; k < kSummed; ++k) total = total + pow(q + k, exponent);
  const Tensor rest = q + kSummed;
  const Tensor first = pow(rest, exponent);
  Tensor term = first * x / rest;
  total = total + first * 0.5;
  const Tensor integral = pow(rest, 1 - x);
  total = total + integral / (x - 1);
  for (int k = 1; k <= std::ssize(kBernoulli); ++k) {
    total = total + term * (kBernoulli[k - 1] / factorial(2 * k));
    for (const int step : {2 * k - 1, 2 * k}) term = term * (x + step) / rest;
  }
  return total;
}

Tensor zeta_of(const Tensor& given_x, const Tensor& given_q) {
  const Tensor x = where(given_x <= 1, 2, given_x);
  const Tensor is_negative = given_q <= 0;
  const Tensor is_pole = logical_and(given_q == floor(given_q), is_negative);
  const Tensor q = where(is_pole, 0.5, given_q);
  // The terms with a negative base are the difference of two sums, reflected.
  const Tensor fraction = where(is_negative, q - floor(q), 0.5);
  const Tensor near = zeta_of_positive(x, 1 - fraction);
  const Tensor reflected = near - zeta_of_positive(x, where(is_negative, 1 - q, 0.5));
  const Tensor is_odd = remainder(x, 2) == 1;
  const Tensor before = where(is_negative, where(is_odd, -reflected, reflected), 0);
  Tensor value = zeta_of_positive(x, where(is_negative, fraction, q)) + before;
  value = where(logical_and(x != floor(x), is_negative), kNaN, value);
  value = where(logical_or(given_x == 1, is_pole), kInfinity, value);
  return where(given_x < 1, kNaN, value);
}

// log(x^a exp(-x) / gamma(a)). For a large `a` its terms would cancel.
Tensor log_gamma_density(const Tensor& a, const Tensor& x) {
  const Tensor is_large = a >= kStirlingStart;
  const Tensor large = where(is_large, a, kStirlingStart);
  const Tensor excess = (x - large) / large;
  const Tensor is_near = abs(excess) < 0.5;
  const Tensor far = log(x / large);
  const Tensor ratio = where(is_near, log1p(where(is_near, excess, 0)), far);
  const Tensor spread = log(large / (2 * pi)) * 0.5;
  const Tensor stirling = (ratio - excess) * large + spread - stirling_excess(large);
  const Tensor small = where(is_large, 1, a);
  // For a tiny `a` the upper tail is 1 less nearly 1, which needs every digit of this.
  const Tensor is_tiny = small < 0.005;
  const Tensor of_next =
      polynomial(small, {0, -std::numbers::egamma, pi * pi / 12, -0.40068563438653143,
                         0.27058080842778454, -0.20738555102867398, 0.16955717699740819});
  const Tensor of_gamma = where(is_tiny, of_next - log(small), log_gamma_of_positive(small));
  return where(is_large, stirling, log(x) * small - x - of_gamma);
}

// The integral of exp(side b u - x expm1(side u)) over u > 0, by a double exponential quadrature.
// It is the tail of the gamma distribution on that side of x, in units of the density above.
Tensor gamma_tail(const Tensor& b, const Tensor& x, const Tensor& side) {
  constexpr double kStep = 0.1;
  constexpr double kStart = -3.625;
  constexpr int kNodes = 80;
  // Beyond it the upper tail's integrand is 0, and exp would overflow in the derivatives.
  constexpr double kFar = 30;
  const Tensor t = iota(kNodes, f64) * kStep + kStart;
  const Tensor bend = exp(-t);
  const Tensor nodes = exp(t - bend);
  const Tensor distance = abs(b - x);
  const Tensor scale = stop_gradient(1 / (distance + sqrt(x)));
  const Tensor u = minimum(unsqueeze(scale * side, -1) * nodes, kFar);
  const Tensor linear = unsqueeze(b, -1) * u;
  const Tensor grown = expm1(u);
  const Tensor values = exp(linear - unsqueeze(x, -1) * grown);
  return sum(values * (nodes * (bend + 1) * kStep), -1) * scale;
}

Tensor incomplete_gamma(const Tensor& given_a, const Tensor& given_x, bool upper) {
  const auto is_edge = [](const Tensor& v) {
    const Tensor is_low = v <= 0;
    return logical_or(is_low, v == kInfinity);
  };
  const Tensor a_is_edge = is_edge(given_a);
  const Tensor on_edge = logical_or(a_is_edge, is_edge(given_x));
  const Tensor a = where(on_edge, 1, given_a);
  const Tensor x = where(on_edge, 1, given_x);
  // The lower tail of a + 1 falls faster than that of a, and differs from it by a known term.
  const Tensor is_lower = x < a + 1;
  const Tensor one = full({}, 1.0, f64);
  const Tensor side = where(is_lower, -one, one);
  const Tensor integral = gamma_tail(where(is_lower, a + 1, a), x, side);
  const Tensor units = where(is_lower, (integral * x + 1) / a, integral);
  const Tensor tail = exp(log_gamma_density(a, x)) * units;
  const Tensor value = where(upper ? is_lower : !is_lower, 1 - tail, tail);

  const Tensor is_below = given_x < given_a;
  const Tensor edge = where(upper ? is_below : !is_below, one, 0);
  const Tensor is_valid = minimum(given_a, given_x) >= 0;
  const Tensor has_limit = logical_and(is_valid, given_a != given_x);
  return where(on_edge, where(has_limit, edge, kNaN), value);
}

// Near 0 the quotient's derivatives would cancel.
Tensor sinc_of(const Tensor& x) {
  const auto near = [](const Tensor& v) {
    return polynomial(v * v, series(9, [](double k) { return -pi * pi / (2 * k * (2 * k + 1)); }));
  };
  const auto far = [](const Tensor& v) {
    const Tensor turned = v * pi;
    return sin(turned) / turned;
  };
  return branches(x, abs(x) < 0.125, near, far, 1);
}

Tensor erfcx_of(const Tensor& x) {
  const auto far = [](const Tensor& v) {
    const Tensor sum =
        polynomial(inverse_power(v, 2), series(16, [](double k) { return 0.5 - k; }));
    return sum / (v * std::sqrt(pi));
  };
  const auto near = [](const Tensor& v) {
    const Tensor scale = exp(v * v);
    return scale * plait::erfc(v);
  };
  return branches(x, x > 10, far, near, 10);
}

Tensor log_of_left_tail(const Tensor& scaled) {
  const Tensor squared = scaled * scaled;
  return log(erfcx_of(-scaled) / 2) - squared;
}

Tensor log_ndtr_of(const Tensor& x) {
  const auto right = [](const Tensor& t) { return log1p(plait::erfc(t) / -2); };
  const Tensor is_left = x < -1;
  return branches(x * std::sqrt(0.5), is_left, log_of_left_tail, right, 0);
}

// In a tail, 2 p - 1 has lost the digits of p. There Newton's method solves log_ndtr(y) = log(p).
Tensor ndtri_of(const Tensor& p) {
  constexpr double kTail = 1e-3;
  constexpr int kSteps = 4;
  const auto in_tail = [](const Tensor& q) {
    const Tensor target = log(q);
    const Tensor correction = log(target * (-4 * pi));
    Tensor t = -sqrt(correction * -0.5 - target);
    for (int i = 0; i < kSteps; ++i) {
      const Tensor excess = log_of_left_tail(t) - target;
      t = t - excess * erfcx_of(-t) * (std::sqrt(pi) / 2);
    }
    return t;
  };
  const auto in_middle = [](const Tensor& q) { return plait::erfinv(q * 2 - 1); };
  const Tensor is_upper = p > 0.5;
  const Tensor q = where(is_upper, 1 - p, p);
  const Tensor lower = branches(q, q < kTail, in_tail, in_middle, kTail) * std::numbers::sqrt2;
  const Tensor bounded = where(q == 0, -kInfinity, lower);
  return where(is_upper, -bounded, bounded);
}

}  // namespace

Tensors lgamma(const Tensors& operands, const Attributes&) { return in_f64(operands, log_gamma); }
Tensors sinc(const Tensors& operands, const Attributes&) { return in_f64(operands, sinc_of); }
Tensors erfcx(const Tensors& operands, const Attributes&) { return in_f64(operands, erfcx_of); }
Tensors ndtri(const Tensors& operands, const Attributes&) { return in_f64(operands, ndtri_of); }

Tensors log_ndtr(const Tensors& operands, const Attributes&) {
  return in_f64(operands, log_ndtr_of);
}

Tensors polygamma(const Tensors& operands, const Attributes& attributes) {
  const int order = static_cast<int>(attributes.integer("order"));
  return in_f64(operands, [&](const Tensor& x) { return polygamma_of(x, order); });
}

Tensors zeta(const Tensors& operands, const Attributes&) {
  const Tensor q = as_f64(operands[1]);
  return in_f64(operands, [&](const Tensor& x) { return zeta_of(x, q); });
}

Tensors igamma(const Tensors& operands, const Attributes& attributes) {
  const Tensor x = as_f64(operands[1]);
  return in_f64(operands,
                [&](const Tensor& a) { return incomplete_gamma(a, x, attributes.flag("upper")); });
}

}  // namespace plait::internal::decompositions
