// The factorisations that StableHLO lacks, as loops. XLA's own are custom calls, which differ
// between its back ends. Masks pick rows and columns, so no index needs a check.
#include <cmath>

#include "plait/graph/core/fail.h"
#include "plait/interop/stablehlo/rules.h"
#include "plait/rewrite/autodiff/derived_graph.h"
#include "plait/rewrite/decompose/lapack.h"
#include "plait/trace/ops.h"
#include "plait/trace/ops/linalg_parts.h"

namespace plait::internal::stablehlo {
namespace {

constexpr int kMaxSweeps = 40;

Tensor rows_of(const Tensor& a) { return unsqueeze(iota(a.size(-2)), 1); }
Tensor columns_of(const Tensor& a) { return iota(a.size(-1)); }
Tensor row(const Tensor& a, const Tensor& i) { return sum(where(rows_of(a) == i, a, 0), -2, true); }
Tensor column(const Tensor& a, const Tensor& j) {
  return sum(where(columns_of(a) == j, a, 0), -1, true);
}

Tensor with_rows_swapped(const Tensor& a, const Tensor& i, const Tensor& j) {
  return where(rows_of(a) == i, row(a, j), where(rows_of(a) == j, row(a, i), a));
}

// Dividing by it keeps squares from overflowing.
Tensor scale_of(const Tensor& a) {
  const Tensor largest = amax(abs(a), {-2, -1}, true);
  return where(largest == 0, 1, largest);
}

Tensors lu(const Tensor& given) {
  const auto step = [](const Tensors& in) -> Tensors {
    const Tensor& j = in[1];
    const Tensor rows = rows_of(in[0]);
    const Tensor p = argmax(where(rows >= j, abs(column(in[0], j)), -1), -2, true);
    const Tensor a = with_rows_swapped(in[0], j, p);
    const Tensor below = column(a, j);
    const Tensor pivot = row(below, j);
    const Tensor factors = below / where(pivot == 0, 1, pivot);
    const Tensor columns = columns_of(a);
    const Tensor rest = where(columns == j, factors, a - factors * row(a, j));
    return {where(logical_and(rows > j, columns >= j), rest, a), reshape(p + 1, batch_of(a))};
  };
  const int64_t count = least_side(given);
  const Tensors found = record_scan(step, {given}, {iota(count)}, count, false);
  return {found[0], move_axis(found[1], 0, -1)};
}

Tensor pivot_order(const Tensor& pivots, int64_t size) {
  const auto step = [&](const Tensors& in) -> Tensors {
    const Tensor p = per_matrix(in[2]) - 1;
    return {with_rows_swapped(in[0], in[1], where(logical_and(p >= 0, p < size), p, in[1]))};
  };
  const int64_t count = pivots.size(-1);
  const Shape shape = joined(head(pivots.shape(), pivots.rank() - 1), {size, 1});
  const Tensor order = broadcast_to(unsqueeze(iota(size), 1), shape);
  const Tensors sequences = {iota(count), move_axis(pivots, -1, 0)};
  return squeeze(record_scan(step, {order}, sequences, count, false)[0], -1);
}

// By I - v v'.
Tensor reflected(const Tensor& a, const Tensor& v) { return a - v * sum(v * a, -2, true); }

Tensors qr(const Tensor& given, bool is_full) {
  const auto eliminate = [](const Tensors& in) -> Tensors {
    const Tensor& j = in[1];
    const Tensor rows = rows_of(in[0]);
    const Tensor rest = where(rows >= j, column(in[0], j), 0);
    const Tensor x = rest / scale_of(rest);
    const Tensor first = row(x, j);
    const Tensor norm = sqrt(sum(x * x, -2, true));
    const Tensor v = where(rows == j, where(first < 0, first - norm, first + norm), x);
    // LAPACK does not reflect a column that is done.
    const Tensor is_done = all(logical_or(rows == j, x == 0), -2, true);
    const Tensor unit = where(is_done, 0, v / sqrt(norm * (norm + abs(first))));
    return {reflected(in[0], unit), unit};
  };
  const int64_t count = least_side(given);
  const Tensors found = record_scan(eliminate, {given}, {iota(count)}, count, false);
  const int64_t width = is_full ? given.size(-2) : count;
  const Shape shape = joined(batch_of(given), {given.size(-2), width});
  const Tensors q =
      record_scan([](const Tensors& in) { return Tensors{reflected(in[0], in[1])}; },
                  {identity_like(zeros(shape, given.dtype()))}, {found[1]}, count, true);
  return {q[0], slice(found[0], -2, 0, width)};
}

// One round of Jacobi's one-sided method. It rotates column i of `left` against that of `right`, so
// that their first `m` rows are orthogonal, and then changes partners as a round-robin does.
Tensors jacobi_round(const Tensor& left, const Tensor& right, const Tensor& moved, int64_t m) {
  const auto inner = [&](const Tensor& x, const Tensor& y) {
    return sum(slice(x * y, -2, 0, m), -2, true);
  };
  const Tensor alpha = inner(left, left);
  const Tensor beta = inner(right, right);
  const Tensor gamma = inner(left, right);
  const double tolerance = working_epsilon(left.dtype()) * std::sqrt(static_cast<double>(m));
  const Tensor turns = abs(gamma) > tolerance * sqrt(alpha) * sqrt(beta);
  const Tensor zeta = (beta - alpha) / (2 * gamma);
  const Tensor size = 1 / (abs(zeta) + hypot(zeta, 1));
  const Tensor tangent = where(turns, where(zeta < 0, -size, size), 0);
  const Tensor cosine = 1 / sqrt(1 + tangent * tangent);
  const Tensor l = cosine * (left - tangent * right);
  const Tensor r = cosine * (right + tangent * left);
  const Tensor has_moved = logical_or(moved, any(turns));
  const int64_t last = left.size(-1) - 1;
  if (last == 0) return {l, r, has_moved};
  return {concat({slice(l, -1, 0, 1), slice(r, -1, 0, 1), slice(l, -1, 1, last)}, -1),
          concat({slice(r, -1, 1), slice(l, -1, last)}, -1), has_moved};
}

// In no order.
Tensor right_singular_vectors(const Tensor& a) {
  const int64_t m = a.size(-2);
  const int64_t n = a.size(-1);
  const int64_t half = (n + 1) / 2;
  const Tensor basis = identity_like(zeros(joined(batch_of(a), {n, n}), a.dtype()));
  // A column of zeros is never turned, and each sweep ends with every column in its place.
  std::vector<std::pair<int64_t, int64_t>> widths(a.rank());
  widths.back().second = n % 2;
  const Tensor both = pad(concat({a / scale_of(a), basis}, -2), widths);
  const auto sweep = [&](const Tensors& now) {
    const auto step = [&](const Tensors& in) { return jacobi_round(in[0], in[1], in[2], m); };
    return chained(record_scan(step, {now[0], now[1], zeros({}, boolean)}, {}, 2 * half - 1, false),
                   Tensors{now[3] + 1});
  };
  const Tensors found = record_while_loop(
      [](const Tensors& now) { return Tensors{logical_and(now[2], now[3] < kMaxSweeps)}; }, sweep,
      {slice(both, -1, 0, half), slice(both, -1, half), ones({}, boolean), zeros({}, i32)});
  return slice(slice(concat({found[0], found[1]}, -1), -1, 0, n), -2, m);
}

Tensor in_order(const Tensor& columns, const Tensor& keys) {
  return gather(columns, -1, argsort(keys));
}

// The shift leaves no negative value, so that the singular vectors are the eigenvectors.
Tensors eigh(const Tensor& given) {
  const Tensor a = given / scale_of(given);
  const Tensor v = right_singular_vectors(a + identity_like(a) * sqrt(sum(a * a, {-2, -1}, true)));
  const Tensor values = sum(v * times(a, v), -2, true) * scale_of(given);
  return {squeeze(in_order(values, values), -2), in_order(v, values)};
}

// Reflections give U, which is then orthogonal whatever the rank is.
Tensors svd(const Tensor& given, bool is_full) {
  const Tensor a = given / scale_of(given);
  const Tensor unsorted = right_singular_vectors(a);
  const Tensor norms = sqrt(sum(square(times(a, unsorted)), -2, true));
  const Tensor v = in_order(unsorted, -norms);
  const Tensors factors = qr(times(a, v), is_full);
  const Tensor is_opposed = unsqueeze(diagonal_of(factors[1]), -2) < 0;
  return {factors[0], squeeze(in_order(norms, -norms) * scale_of(given), -2),
          transposed(where(is_opposed, -v, v))};
}

Tensors factorized(const Node& node, const Tensor& a) {
  switch (node.op) {
    case Op::lu:
      return lu(a);
    case Op::pivot_order:
      return {pivot_order(a, node.attributes.integer("size"))};
    case Op::qr:
      return qr(a, node.attributes.flag("full"));
    case Op::eigh:
      return eigh(a);
    case Op::svd:
      return svd(a, node.attributes.flag("full"));
    default:
      fail_internal(info(node.op).name, " has no loop.");
  }
}

}  // namespace

GraphData factorization_graph(const Node& node, const Types& operands, const Types& results) {
  const Body loops = [&](const Tensors& x) { return factorized(node, x[0]); };
  return scratch_graph(node, "", operands, [&](const Tensors& x) {
    return around_lapack_call(node.op, x, results, loops);
  });
}

}  // namespace plait::internal::stablehlo
