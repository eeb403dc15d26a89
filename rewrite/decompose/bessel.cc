// Decompositions of the Bessel functions of orders 0 and 1, in f64. The formulas are those of
// chapter 9 of Abramowitz and Stegun's handbook.
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>
#include <vector>

#include "plait/rewrite/decompose/rules.h"
#include "plait/rewrite/decompose/series.h"
#include "plait/trace/ops.h"

namespace plait::internal::decompositions {
namespace {

using std::numbers::egamma;
using std::numbers::pi;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// From where the asymptotic series reach f64's precision.
constexpr double kFar = 20;

// Those of I, in powers of 1 / x.
std::vector<double> asymptotic_terms(int order) {
  return series(24, [&](double k) { return ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k); });
}

// Those of I / (x / 2)^order, in powers of x^2 / 4.
std::vector<double> power_terms(int count, int order) {
  return series(count, [&](double k) { return 1 / (k * (k + order)); });
}

Tensor first_modified(const Tensor& x, int order, bool scaled) {
  const auto near = [&](const Tensor& v) {
    Tensor value = polynomial(v * v / 4, power_terms(40, order));
    if (order == 1) value = value * (v / 2);
    return scaled ? value * exp(-abs(v)) : value;
  };
  const auto far = [&](const Tensor& v) {
    const Tensor size = abs(v);
    Tensor value = polynomial(1 / size, asymptotic_terms(order));
    value = value * rsqrt(size * (2 * pi));
    if (order == 1) value = value * sign(v);
    return scaled ? value : value * exp(size);
  };
  return branches(x, abs(x) < kFar, near, far, kFar);
}

Tensor second_modified(const Tensor& x, int order, bool scaled) {
  const auto near = [&](const Tensor& v) {
    const std::vector<double> plain = power_terms(14, order);
    std::vector<double> weighted = plain;
    double harmonic = 0;
    for (int k = 0; k < std::ssize(weighted); ++k) {
      weighted[k] *= harmonic - egamma + order * 0.5 / (k + 1);
      harmonic += 1.0 / (k + 1);
    }
    const Tensor half = v / 2;
    const Tensor logarithm = log(half);
    const Tensor singular = polynomial(half * half, plain) * logarithm;
    Tensor value = polynomial(half * half, weighted) - singular;
    if (order == 1) value = (1 - value * half * v) / v;
    return scaled ? value * exp(v) : value;
  };
  // The trapezoidal rule, for the integral of exp(-x cosh t) cosh(order t) in s^2 = x (cosh t - 1).
  const auto far = [&](const Tensor& v) {
    constexpr double kStep = 0.3;
    constexpr int kNodes = 22;
    const Tensor inverse = 1 / v;
    Tensor total = full({}, kStep * std::sqrt(0.5), f64);
    for (int k = 1; k < kNodes; ++k) {
      const double squared = k * kStep * k * kStep;
      const Tensor excess = inverse * squared;
      const Tensor term = rsqrt(excess + 2) * (2 * kStep * std::exp(-squared));
      total = total + (order == 1 ? term * (excess + 1) : term);
    }
    total = total * rsqrt(v);
    return scaled ? total : total * exp(-v);
  };
  const Tensor value = branches(x, x < 2, near, far, 2);
  return where(x == 0, kInfinity, value);
}

// J and Y for a large x, from Hankel's series.
std::pair<Tensor, Tensor> oscillations(const Tensor& x, int order) {
  const std::vector<double> terms = asymptotic_terms(order);
  std::vector<double> even;
  std::vector<double> odd;
  for (size_t k = 0; k < terms.size(); k += 2) {
    even.push_back(k % 4 == 0 ? terms[k] : -terms[k]);
    odd.push_back(k % 4 == 0 ? -terms[k + 1] : terms[k + 1]);
  }
  const Tensor inverse = 1 / x;
  const Tensor scale = sqrt(inverse / pi);
  const Tensor p = polynomial(inverse * inverse, even) * scale;
  const Tensor q = polynomial(inverse * inverse, odd) * inverse * scale;
  // Subtracting the phase from x would round it.
  const Tensor sine = sin(x);
  const Tensor cosine = cos(x);
  const Tensor along = order == 0 ? sine + cosine : sine - cosine;
  const Tensor across = order == 0 ? sine - cosine : -sine - cosine;
  const Tensor j = p * along;
  const Tensor y = p * across;
  return {j - q * across, y + q * along};
}

// Miller's backward recurrence, for J_n n! / (x / 2)^n. In that form it holds down to 0.
class Recurrence {
 public:
  explicit Recurrence(const Tensor& x) : quarter_(x * x / 4), values_(kLength + 2, zeros({}, f64)) {
    values_[kLength] = ones({}, f64);
    for (int n = kLength; n > 0; --n) {
      values_[n - 1] = values_[n] - values_[n + 1] * quarter_ * (1.0 / (n * (n + 1)));
    }
    norm_ = every_other(0, [](double) { return 2; }) + values_[0];
  }

  // J_order / (x / 2)^order.
  Tensor j(int order) const { return values_[order] / norm_; }

  // The sum of (-1)^k weight(k) J_(2k + order) over k > 0, divided likewise.
  template <class Weight>
  Tensor alternating(int order, const Weight& weight) const {
    return every_other(order, [&](int k) { return (k % 2 == 0 ? 1 : -1) * weight(k); }) / norm_;
  }

 private:
  static constexpr int kLength = 56;

  template <class Weight>
  Tensor every_other(int order, const Weight& weight) const {
    Tensor total = zeros({}, f64);
    for (int k = (kLength - order) / 2; k > 0; --k) {
      const int n = 2 * k + order;
      total = (total + values_[n] * (weight(k) / factorial(n))) * quarter_;
    }
    return total;
  }

  Tensor quarter_;
  Tensors values_;
  Tensor norm_;
};

Tensor first_kind(const Tensor& x, int order) {
  const auto near = [&](const Tensor& v) {
    const Tensor value = Recurrence(v).j(order);
    return order == 0 ? value : value * (v / 2);
  };
  const auto far = [&](const Tensor& v) {
    const Tensor value = oscillations(abs(v), order).first;
    return order == 0 ? value : value * sign(v);
  };
  return branches(x, abs(x) < kFar, near, far, kFar);
}

Tensor second_kind(const Tensor& x, int order) {
  // Neumann's series.
  const auto near = [&](const Tensor& v) {
    const Recurrence recurrence(v);
    const Tensor logarithm = log(v / 2) + (egamma - order);
    const Tensor leading = logarithm * recurrence.j(order);
    const auto weight = [&](double k) { return (2 * k + order) / (k * (k + order)); };
    const Tensor value = leading - recurrence.alternating(order, weight);
    if (order == 0) return value * (2 / pi);
    const Tensor pole = recurrence.j(0) / v;
    return (value * (v / 2) - pole) * (2 / pi);
  };
  const auto far = [&](const Tensor& v) { return oscillations(v, order).second; };
  const Tensor value = branches(x, x < kFar, near, far, kFar);
  return where(x == 0, -kInfinity, value);
}

int order_of(const Attributes& attributes) { return static_cast<int>(attributes.integer("order")); }

}  // namespace

Tensors bessel_i(const Tensors& operands, const Attributes& attributes) {
  return in_f64(operands, [&](const Tensor& x) {
    return first_modified(x, order_of(attributes), attributes.flag("scaled"));
  });
}

Tensors bessel_k(const Tensors& operands, const Attributes& attributes) {
  return in_f64(operands, [&](const Tensor& x) {
    return second_modified(x, order_of(attributes), attributes.flag("scaled"));
  });
}

Tensors bessel_j(const Tensors& operands, const Attributes& attributes) {
  return in_f64(operands, [&](const Tensor& x) { return first_kind(x, order_of(attributes)); });
}

Tensors bessel_y(const Tensors& operands, const Attributes& attributes) {
  return in_f64(operands, [&](const Tensor& x) { return second_kind(x, order_of(attributes)); });
}

}  // namespace plait::internal::decompositions
