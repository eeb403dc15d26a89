// The composites of graph/linalg_ops.def, from factorisations.
#include <array>
#include <cmath>
#include <limits>

#include "plait/rewrite/decompose/rules.h"
#include "plait/trace/ops.h"
#include "plait/trace/ops/arguments.h"
#include "plait/trace/ops/linalg_parts.h"

namespace plait::internal::decompositions {
namespace {

// The 1-norm up to which the Padé approximant of degree 13 is exp to double precision (Higham, "The
// scaling and squaring method for the matrix exponential revisited", 2005).
constexpr double kPadeNorm = 5.37;
constexpr int kPadeDegree = 13;
// A graph cannot ask how many a matrix needs.
constexpr int kSquarings = 20;

Tensor largest_of(const Tensor& magnitudes) { return amax(never_empty(magnitudes, {-1}, 0), -1); }

Tensor pade_exp(const Tensor& a) {
  std::array<double, kPadeDegree + 1> c = {1};
  for (int i = 0; i < kPadeDegree; ++i) {
    c.at(i + 1) = c.at(i) * (kPadeDegree - i) / ((2 * kPadeDegree - i) * (i + 1));
  }
  const Tensor a2 = times(a, a);
  const Tensor a4 = times(a2, a2);
  const Tensor a6 = times(a4, a2);
  const auto every_other = [&](int i) {
    return times(a6, c.at(i + 12) * a6 + c.at(i + 10) * a4 + c.at(i + 8) * a2) + c.at(i + 6) * a6 +
           c.at(i + 4) * a4 + c.at(i + 2) * a2 + c.at(i) * identity_like(a);
  };
  const Tensor even = every_other(0);
  const Tensor odd = times(a, every_other(1));
  return solve_general(even - odd, even + odd);
}

}  // namespace

Tensors solve(const Tensors& operands, const Attributes& attributes) {
  const Tensors lu = record_lu(operands[0]);
  return {solve_factored(lu[0], lu[1], operands[1], attributes.flag("transposed"))};
}

Tensors det(const Tensors& operands, const Attributes& /*attributes*/) {
  const Tensors lu = record_lu(operands[0]);
  return {prod(diagonal_of(lu[0]), -1) * sign_of_pivots(lu[1], lu[0].dtype())};
}

Tensors log_abs_det(const Tensors& operands, const Attributes& /*attributes*/) {
  return {sum(log(abs(diagonal_of(record_lu(operands[0])[0]))), -1)};
}

// det(A) times the transposed inverse, with each pivot of 0 moved by less than rounding would. The
// two factors err alike, so their product is accurate (Stewart, "On the adjugate matrix", 1998).
Tensors cofactors(const Tensors& operands, const Attributes& /*attributes*/) {
  const Tensor& a = operands[0];
  const int64_t n = a.size(-1);
  if (n == 0) return {a};
  const Tensors lu = record_lu(a);
  const Tensor largest = per_matrix(largest_of(largest_of(abs(a))));
  const double epsilon = working_epsilon(a.dtype());
  const Tensor least_pivot = where(largest == 0, epsilon, largest) * epsilon;
  const Tensor factors = where(on_diagonal(n, n) & (lu[0] == 0), least_pivot, lu[0]);
  const Tensor volume = prod(diagonal_of(factors), -1) * sign_of_pivots(lu[1], a.dtype());
  return {solve_factored(factors, lu[1], per_matrix(volume) * identity_like(a), true)};
}

Tensors pinv(const Tensors& operands, const Attributes& /*attributes*/) {
  const Tensors usv = Trace::current().append(Op::svd, {operands[0]}, {{"full", false}});
  const Tensor kept = is_significant(usv[1], operands[1], operands[2]);
  const Tensor inverses = where(kept, 1 / where(kept, usv[1], 1), 0);
  return {times(transposed(usv[2]) * unsqueeze(inverses, -2), transposed(usv[0]))};
}

Tensors matrix_exp(const Tensors& operands, const Attributes& /*attributes*/) {
  const Tensor& a = operands[0];
  if (a.size(-1) == 0) return {a};
  const Tensor norm = per_matrix(largest_of(sum(abs(stop_gradient(a)), -2)));
  const Tensor halvings = maximum(ceil(log2(norm / kPadeNorm)), 0);
  // A matrix that is not finite gives NaNs.
  const Tensor is_too_large =
      (halvings > kSquarings) & (norm < std::numeric_limits<double>::infinity());
  Tensor power = pade_exp(a * checked(pow(0.5, halvings), !is_too_large,
                                      "matrix_exp: the matrix's 1-norm must be less than 5.6e6."));
  // Selecting a factor, not a product, computes nothing that might overflow needlessly.
  for (int i = 0; i < kSquarings; ++i) {
    power = times(power, where(halvings > i, power, identity_like(a)));
  }
  return {power};
}

}  // namespace plait::internal::decompositions
