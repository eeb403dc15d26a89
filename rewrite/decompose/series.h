// What the decompositions of special functions share.
#pragma once

#include <cmath>
#include <vector>

#include "plait/trace/ops.h"
#include "plait/trace/trace.h"

namespace plait::internal::decompositions {

inline double factorial(int n) {
  double product = 1;
  for (int k = 2; k <= n; ++k) product *= k;
  return product;
}

// The terms that start at 1, of which the k-th is `ratio(k)` times the one before.
template <class Ratio>
std::vector<double> series(int count, const Ratio& ratio) {
  std::vector<double> terms = {1};
  for (int k = 1; k < count; ++k) terms.push_back(terms.back() * ratio(k));
  return terms;
}

// The lowest power comes first.
inline Tensor polynomial(const Tensor& x, const std::vector<double>& terms) {
  Tensor total = full({}, terms.back(), x.dtype());
  for (size_t k = terms.size() - 1; k-- > 0;) {
    total = terms[k] == 0 ? total * x : total * x + terms[k];
  }
  return total;
}

// Both functions are finite at `safe`, and so are their derivatives.
template <class First, class Second>
Tensor branches(const Tensor& x, const Tensor& is_first, const First& first, const Second& second,
                double safe) {
  const Tensor of_first = first(where(is_first, x, safe));
  return where(is_first, of_first, second(where(is_first, safe, x)));
}

inline Tensor as_f64(const Tensor& x) { return Trace::current().cast_if_needed(x, f64, kRuleCast); }

// A function of the first operand, rounded to that one's type.
template <class Function>
Tensors in_f64(const Tensors& operands, const Function& function) {
  const Tensor result = function(as_f64(operands[0]));
  return {Trace::current().cast_if_needed(result, operands[0].dtype(), kRuleCast)};
}

}  // namespace plait::internal::decompositions
