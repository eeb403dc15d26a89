#include "plait/trace/ops/linalg.h"

#include <string>

#include "plait/trace/ops.h"
#include "plait/trace/ops/linalg_parts.h"

namespace plait::linalg {
namespace {

using namespace internal;  // NOLINT(google-build-using-namespace): all of this is written in it

Tensors record_all(Op op, const Tensor& a, Attributes attributes = {}) {
  return Trace::current().record(op, {a}, std::move(attributes));
}

void require_matrices(const Call& call, const Tensor& a) {
  if (call.type_of(a).rank() < 2 || !is_float(a.dtype())) {
    call.fail("it takes matrices of floats, on the last two axes, not ", to_string(a.type()), ".");
  }
}

void require_square(const Call& call, const Tensor& a) {
  require_matrices(call, a);
  if (a.size(-2) != a.size(-1))
    call.fail("the matrices must be square, unlike ", to_string(a.type()), ".");
}

// Each matrix is checked by itself, so that a batch may be split.
Tensor unless_failed(const ResultAndInfo& found, int64_t core_rank, const std::string& message) {
  const Tensor holds = reshape(found.info == 0, joined(found.info.shape(), Ints(core_rank, 1)));
  return record(Op::check, {found.result, broadcast_to(holds, found.result.shape())},
                {{"message", message}});
}

// Applies `solver` to `b` as matrices, with the batch of both operands.
template <class Solver>
Tensor solved(const Call& call, const Tensor& a, const Tensor& b, const Solver& solver) {
  const bool is_vector = call.type_of(b).rank() == 1;
  const Tensor columns = is_vector ? unsqueeze(b, 1) : b;
  const auto reject = [&](const char* why) {
    call.fail("operands are ", to_string(a.type()), " and ", to_string(b.type()), why);
  };
  if (columns.rank() < 2 || columns.size(-2) != a.size(-2))
    reject(", whose rows differ in number.");
  const std::optional<Shape> batch = broadcast_shapes(batch_of(a), batch_of(columns));
  if (!batch) reject(", whose batch axes do not broadcast.");
  if (a.dtype() != b.dtype() && !Trace::current().settings().mixed_types_promote) {
    reject(", which differ in element type. Cast one of them.");
  }
  const Tensor x = solver(broadcast_to(columns, joined(*batch, tail(columns.shape(), 2))));
  return is_vector ? squeeze(x, -1) : x;
}

void require_pivots(const Call& call, const Tensor& factors, const Tensor& pivots) {
  const TensorType expected{i32, joined(batch_of(factors), {least_side(factors)})};
  if (call.type_of(pivots) != expected) {
    call.fail("the pivots of ", to_string(factors.type()), " must be ", to_string(expected),
              ", not ", to_string(pivots.type()), ".");
  }
}

// They come from the caller, and so may name no row.
Tensor checked_pivots(const Tensor& factors, const Tensor& pivots) {
  return record(Op::check, {pivots, (pivots >= 1) & (pivots <= factors.dim(-2))},
                {{"message", std::string("a pivot must be from 1 to the number of rows.")}});
}

Tensor first_zero_pivot(const Tensor& factors) { return first_true(diagonal_of(factors) == 0); }

std::pair<Tensor, Tensor> tolerances(const Call& call, const Tensor& a,
                                     const RankOptions& options) {
  const auto spread = [&](const Tensor& tolerance) {
    if (broadcast_shapes(call.type_of(tolerance).shape, batch_of(a)) != batch_of(a)) {
      call.fail("the tolerance ", to_string(tolerance.type()),
                " does not broadcast to the batch of ", to_string(a.type()), ".");
    }
    return broadcast_to(cast(tolerance, a.dtype()), batch_of(a));
  };
  const Tensor zero = zeros(batch_of(a), a.dtype());
  const Tensor absolute = options.absolute ? spread(*options.absolute) : zero;
  if (options.relative) return {absolute, spread(*options.relative)};
  const Tensor usual = (zero + max(a.dim(-2), a.dim(-1))) * working_epsilon(a.dtype());
  return {absolute, where(absolute > 0, 0, usual)};
}

}  // namespace

Tensor cholesky(const TensorArg& a) {
  const Call call("cholesky", a);
  return unless_failed(cholesky_ex(a), 2, "cholesky: the matrix is not positive definite.");
}

ResultAndInfo cholesky_ex(const TensorArg& a) {
  const Call call("cholesky_ex", a);
  const Tensors found = record_all(Op::cholesky, a);
  return {found[0], found[1]};
}

Tensor cholesky_solve(const TensorArg& l, const Tensor& b) {
  const Call call("cholesky_solve", l);
  require_square(call, l);
  return solved(call, l, b,
                [&](const Tensor& y) { return solve_upper(transposed(l), solve_lower(l, y)); });
}

Tensor triangular_solve(const TensorArg& a, const Tensor& b, const TriangleOptions& options) {
  const Call call("triangular_solve", a);
  require_square(call, a);
  return solved(call, a, b, [&](const Tensor& y) {
    return (options.lower ? solve_lower : solve_upper)(a, y, options.unit_diagonal);
  });
}

Tensor solve(const TensorArg& a, const Tensor& b) {
  const Call call("solve", a);
  return unless_failed(solve_ex(a, b), b.rank() == 1 ? 1 : 2, "solve: the matrix is singular.");
}

ResultAndInfo solve_ex(const TensorArg& a, const Tensor& b) {
  const Call call("solve_ex", a);
  require_square(call, a);
  return {solved(call, a, b, [&](const Tensor& y) { return solve_general(a, y); }),
          lu_factor(a).info};
}

Tensor inv(const TensorArg& a) {
  const Call call("inv", a);
  return unless_failed(inv_ex(a), 2, "inv: the matrix is singular.");
}

ResultAndInfo inv_ex(const TensorArg& a) {
  const Call call("inv_ex", a);
  require_square(call, a);
  return solve_ex(a, identity_like(a));
}

LuFactors lu_factor(const TensorArg& a) {
  const Call call("lu_factor", a);
  const Tensors found = record_lu(a);
  return {found[0], found[1], first_zero_pivot(found[0])};
}

Plu lu_unpack(const TensorArg& factors, const Tensor& pivots) {
  const Call call("lu_unpack", factors);
  require_matrices(call, factors);
  require_pivots(call, factors, pivots);
  const int64_t rows = factors.size(-2);
  const Tensor identity =
      identity_like(zeros(joined(batch_of(factors), {rows, rows}), factors.dtype()));
  return {transposed(pivoted(identity, checked_pivots(factors, pivots))), lower_factor(factors),
          upper_factor(factors)};
}

Tensor lu_solve(const TensorArg& factors, const Tensor& pivots, const Tensor& b, bool transposed) {
  const Call call("lu_solve", factors);
  require_square(call, factors);
  require_pivots(call, factors, pivots);
  return solved(call, factors, b, [&](const Tensor& y) {
    return solve_factored(factors, checked_pivots(factors, pivots), y, transposed);
  });
}

Tensor det(const TensorArg& a) {
  const Call call("det", a);
  return record(Op::det, {a});
}

SignAndLog slogdet(const TensorArg& a) {
  const Call call("slogdet", a);
  const Tensor log_abs = record(Op::log_abs_det, {a});
  const Tensors lu = record_lu(a);
  const Tensor diagonal = diagonal_of(lu[0]);
  const Tensor flips = sum(diagonal < 0, -1) & 1;
  const Tensor sign = sign_of_pivots(lu[1], log_abs.dtype());
  return {where(any(diagonal == 0, -1), 0, where(flips == 0, sign, -sign)), log_abs};
}

Qr qr(const TensorArg& a, bool full) {
  const Call call("qr", a);
  const Tensors found = record_all(Op::qr, a, {{"full", full}});
  return {found[0], found[1]};
}

// The product is I - V T V', where (I + tau S) T = tau and S is the strict upper triangle of V'V.
Tensor householder_product(const TensorArg& reflectors, const Tensor& tau) {
  const Call call("householder_product", reflectors);
  require_matrices(call, reflectors);
  if (call.type_of(tau).rank() != reflectors.rank() - 1 ||
      head(tau.shape(), tau.rank() - 1) != batch_of(reflectors) ||
      surely_less(reflectors.size(-2), reflectors.size(-1)) ||
      surely_less(reflectors.size(-1), tau.size(-1))) {
    call.fail("operands are ", to_string(reflectors.type()), " and ", to_string(tau.type()),
              ". They must be [..., m, n] and [..., k], with m >= n >= k.");
  }
  const Tensor v = lower_factor(slice(reflectors, -1, 0, tau.size(-1)));
  const Tensor scaled = unsqueeze(tau, -1) * transposed(v);
  const Tensor right =
      solve_upper(times(scaled, v), slice(scaled, -1, 0, reflectors.size(-1)), true);
  return identity_like(reflectors) - times(v, right);
}

Eigh eigh(const TensorArg& a) {
  const Call call("eigh", a);
  const Tensors found = record_all(Op::eigh, a);
  return {found[0], found[1]};
}

Svd svd(const TensorArg& a, bool full) {
  const Call call("svd", a);
  const Tensors found = record_all(Op::svd, a, {{"full", full}});
  return {found[0], found[1], found[2]};
}

Tensor matrix_rank(const TensorArg& a, const RankOptions& options) {
  const Call call("matrix_rank", a);
  require_matrices(call, a);
  const auto [absolute, relative] = tolerances(call, a, options);
  return sum(is_significant(svd(a).values, absolute, relative), -1);
}

Tensor pinv(const TensorArg& a, const RankOptions& options) {
  const Call call("pinv", a);
  require_matrices(call, a);
  const auto [absolute, relative] = tolerances(call, a, options);
  return record(Op::pinv, {a, absolute, relative});
}

Tensor lstsq(const TensorArg& a, const Tensor& b, const RankOptions& options) {
  const Call call("lstsq", a);
  require_matrices(call, a);
  return solved(call, a, b, [&](const Tensor& y) { return matmul(pinv(a, options), y); });
}

Tensor matrix_power(const TensorArg& a, int64_t power) {
  const Call call("matrix_power", a);
  require_square(call, a);
  if (power == 0) return identity_like(a);
  Tensor squared = power < 0 ? inv(a) : Tensor(a);
  std::optional<Tensor> product;
  for (int64_t rest = power;; squared = times(squared, squared)) {
    if (rest % 2 != 0) product = product ? times(*product, squared) : squared;
    rest /= 2;
    if (rest == 0) return product.value();
  }
}

Tensor matrix_exp(const TensorArg& a) {
  const Call call("matrix_exp", a);
  return record(Op::matrix_exp, {a});
}

}  // namespace plait::linalg
