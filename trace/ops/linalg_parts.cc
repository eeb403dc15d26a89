#include "plait/trace/ops/linalg_parts.h"

#include <limits>

#include "plait/trace/ops.h"
#include "plait/trace/ops/arguments.h"

namespace plait::internal {
namespace {

Tensor order_of(const Tensor& x, const Tensor& pivots) {
  const Tensor order = record(Op::pivot_order, {pivots}, {{"size", x.size(-2)}});
  return reshape(order, joined(Ints(x.rank() - 1 - order.rank(), 1), order.shape(), {1}));
}

}  // namespace

Tensor transposed(const Tensor& a) { return swap_axes(a, -1, -2); }

Tensor times(const Tensor& a, const Tensor& b) {
  const Ints batch = range(a.rank() - 2);
  return record(Op::dot_general, {a, b},
                {{"lhs_batch", batch},
                 {"lhs_contract", Ints{a.rank() - 1}},
                 {"rhs_batch", batch},
                 {"rhs_contract", Ints{b.rank() - 2}}});
}

Shape batch_of(const Tensor& a) { return head(a.shape(), a.rank() - 2); }

int64_t least_side(const Tensor& a) { return min(a.dim(-2), a.dim(-1)); }

Tensor on_diagonal(int64_t rows, int64_t columns) {
  return unsqueeze(iota(rows), 1) == iota(columns);
}

Tensor identity_like(const Tensor& a) {
  return where(on_diagonal(a.size(-2), a.size(-1)), 1, zeros_like(a));
}

Tensor diagonal_of(const Tensor& a) {
  const int64_t count = least_side(a);
  if (!any_named(tail(a.shape(), 2))) {
    const Tensor flat = reshape(a, joined(batch_of(a), {a.size(-2) * a.size(-1)}));
    return slice(flat, -1, 0, count * a.size(-1), a.size(-1) + 1);
  }
  // A slice's step cannot be a named size.
  const Tensor places = reshape(iota(count), joined(Ints(a.rank() - 2, 1), {count, 1}));
  const Tensor rows = count == a.size(-2) ? a : slice(a, -2, 0, count);
  return reshape(gather(rows, -1, places), joined(batch_of(a), {count}));
}

Tensor mirrored(const Tensor& a) {
  return where(unsqueeze(iota(a.size(-1)), 1) >= iota(a.size(-1)), a, transposed(a));
}

Tensor per_matrix(const Tensor& values) { return reshape(values, joined(values.shape(), {1, 1})); }

Tensor record_solve(Op op, const Tensor& a, const Tensor& b, const Attributes& attributes) {
  const int64_t added = b.rank() - a.rank();
  Ints own;
  Ints shared;
  for (int64_t axis = 0; axis < b.rank() - 2; ++axis) {
    (axis >= added && a.shape()[axis - added] == b.shape()[axis] ? own : shared).push_back(axis);
  }
  if (shared.empty()) return record(op, {a, b}, attributes);
  const Ints order = joined(joined(own, {b.rank() - 2}), shared, {b.rank() - 1});
  const Tensor moved = transpose(b, order);
  const int64_t columns = product(tail(moved.shape(), std::ssize(shared) + 1));
  const Tensor x =
      record(op, {a, reshape(moved, joined(batch_of(a), {b.size(-2), columns}))}, attributes);
  return transpose(reshape(x, moved.shape()), inverse_permutation(order));
}

Tensor solve_lower(const Tensor& a, const Tensor& b, bool unit_diagonal) {
  return record_solve(Op::triangular_solve, a, b,
                      {{"lower", true}, {"unit_diagonal", unit_diagonal}});
}

Tensor solve_upper(const Tensor& a, const Tensor& b, bool unit_diagonal) {
  return record_solve(Op::triangular_solve, a, b,
                      {{"lower", false}, {"unit_diagonal", unit_diagonal}});
}

Tensor solve_general(const Tensor& a, const Tensor& b, bool transposes) {
  return record_solve(Op::solve, a, b, {{"transposed", transposes}});
}

Tensor solve_factored(const Tensor& factors, const Tensor& pivots, const Tensor& b,
                      bool transposes) {
  if (!transposes) return solve_upper(factors, solve_lower(factors, pivoted(b, pivots), true));
  const Tensor turned = transposed(factors);
  return unpivoted(solve_upper(turned, solve_lower(turned, b), true), pivots);
}

Tensors record_lu(const Tensor& a) { return Trace::current().record(Op::lu, {a}, {}); }

Tensor lower_factor(const Tensor& factors) {
  const Tensor part = slice(factors, -1, 0, least_side(factors));
  return where(on_diagonal(part.size(-2), part.size(-1)), 1, tril(part));
}

Tensor upper_factor(const Tensor& factors) {
  return triu(slice(factors, -2, 0, least_side(factors)));
}

Tensor pivoted(const Tensor& x, const Tensor& pivots) { return gather(x, -2, order_of(x, pivots)); }

// Only the order is scattered, so that the rows are read by a gather, which fuses.
Tensor unpivoted(const Tensor& x, const Tensor& pivots) {
  const Tensor order = order_of(x, pivots);
  return gather(x, -2,
                scatter_add(zeros_like(order), -2, order, unsqueeze(iota(x.size(-2), i32), 1)));
}

Tensor sign_of_pivots(const Tensor& pivots, DType dtype) {
  const Tensor swaps = sum(pivots != iota(pivots.size(-1), i32) + 1, -1);
  return Trace::current().cast_if_needed(1 - 2 * (swaps & 1), dtype, kRuleCast);
}

Tensor first_true(const Tensor& flags) {
  constexpr int32_t kNone = std::numeric_limits<int32_t>::max();
  if (flags.size(-1) == 0) return zeros(head(flags.shape(), flags.rank() - 1), i32);
  const Tensor places = where(flags, iota(flags.size(-1), i32) + 1, kNone);
  const Tensor first = amin(never_empty(places, {-1}, kNone), -1);
  return where(first == kNone, 0, first);
}

Tensor is_significant(const Tensor& values, const Tensor& absolute, const Tensor& relative) {
  const Tensor largest = sum(slice(values, -1, 0, 1), -1, true);  // There may be none.
  return values > maximum(unsqueeze(absolute, -1), unsqueeze(relative, -1) * largest);
}

double working_epsilon(DType dtype) {
  return dtype == f64 ? std::numeric_limits<double>::epsilon()
                      : std::numeric_limits<float>::epsilon();
}

}  // namespace plait::internal
