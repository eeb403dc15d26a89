#include "plait/exec/linalg/host_linalg.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "plait/exec/linalg/factorizations.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/shape.h"
#include "plait/graph/linalg_form.h"

namespace plait::internal {
namespace {

using Kind = LinalgCall::Kind;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// One matrix of a call's batch.
class Item {
 public:
  Item(const LinalgCall& call, std::span<void* const> arguments, int64_t index)
      : call_(call), arguments_(arguments), index_(index) {}

  HostMatrix load(size_t argument, int64_t rows, int64_t columns, bool transposes = false) const {
    HostMatrix a(transposes ? columns : rows, transposes ? rows : columns);
    pair_up(argument, a, transposes, [](const auto& stored, double& held) { held = stored; });
    return a;
  }

  void store(size_t argument, HostMatrix& a, bool transposes = false) const {
    pair_up(argument, a, transposes,
            []<class T>(T& stored, double held) { stored = static_cast<T>(held); });
  }

  int32_t* integers(size_t argument, int64_t count) const {
    return static_cast<int32_t*>(arguments_[argument]) + index_ * count;
  }

 private:
  template <class Visit>
  void pair_up(size_t argument, HostMatrix& a, bool transposes, const Visit& visit) const {
    const bool by_rows = call_.row_major[argument] != transposes;
    const auto walk = [&](auto* first) {
      first += index_ * a.rows * a.columns;
      for (int64_t j = 0; j < a.columns; ++j) {
        for (int64_t i = 0; i < a.rows; ++i) {
          visit(first[by_rows ? i * a.columns + j : i + j * a.rows], a(i, j));
        }
      }
    };
    if (call_.dtype == f64) {
      walk(static_cast<double*>(arguments_[argument]));
    } else {
      walk(static_cast<float*>(arguments_[argument]));
    }
  }

  const LinalgCall& call_;
  std::span<void* const> arguments_;
  int64_t index_;
};

void keep_lower_triangle(HostMatrix& a) {
  for (int64_t j = 1; j < a.columns; ++j) std::fill_n(&a(0, j), j, 0);
}

bool is_finite(const HostMatrix& a) {
  return std::ranges::all_of(a.elements, [](double x) { return std::isfinite(x); });
}

// Gives the first `count` columns the signs that graph/linalg_ops.def defines, and turns those of
// `partner` with them.
void settle_signs(HostMatrix& vectors, int64_t count, HostMatrix* partner) {
  for (int64_t j = 0; j < count; ++j) {
    const std::span column(&vectors(0, j), vectors.rows);
    double largest = 0;
    for (const double x : column) largest = std::max(largest, std::abs(x));
    const auto first = std::ranges::find_if(
        column, [&](double x) { return std::abs(x) >= kLeadingShare * largest; });
    if (first == column.end() || *first >= 0) continue;
    for (double& x : column) x = -x;
    for (int64_t i = 0; partner != nullptr && i < partner->rows; ++i) (*partner)(i, j) *= -1;
  }
}

void cholesky(const LinalgCall& call, const Item& item) {
  HostMatrix a = item.load(0, call.n, call.n);
  const int32_t info = *item.integers(2, 1) = factor_cholesky(a);
  keep_lower_triangle(a);
  if (info != 0) std::ranges::fill(a.elements, kNan);
  item.store(1, a);
}

void triangular_solve(const LinalgCall& call, const Item& item) {
  HostMatrix b = item.load(1, call.m, call.n);
  solve_triangle(item.load(0, call.m, call.m), call.lower, call.unit_diagonal, b);
  item.store(2, b);
}

void lu(const LinalgCall& call, const Item& item) {
  HostMatrix a = item.load(0, call.m, call.n);
  factor_lu(a, item.integers(2, call.least()));
  item.store(1, a);
}

// A pivot that names no row is passed over.
void pivot_order(const LinalgCall& call, const Item& item) {
  const int32_t* pivots = item.integers(0, call.n);
  int32_t* order = item.integers(1, call.m);
  std::iota(order, order + call.m, 0);
  for (int64_t i = 0; i < call.n; ++i) {
    if (pivots[i] >= 1 && pivots[i] <= call.m) std::swap(order[i], order[pivots[i] - 1]);
  }
}

void qr(const LinalgCall& call, const Item& item) {
  HostMatrix q(call.m, call.full ? call.m : call.least());
  HostMatrix r(q.columns, call.n);
  factor_qr(item.load(0, call.m, call.n), q, r);
  item.store(1, q);
  item.store(2, r);
}

void eigh(const LinalgCall& call, const Item& item) {
  HostMatrix a = item.load(0, call.n, call.n);
  keep_lower_triangle(a);
  HostMatrix values(call.n, 1);
  HostMatrix vectors(call.n, call.needs_vectors ? call.n : 0);
  if (is_finite(a) && factor_symmetric(a, values, call.needs_vectors ? &vectors : nullptr)) {
    settle_signs(vectors, vectors.columns, nullptr);
  } else {
    for (HostMatrix* result : {&values, &vectors}) std::ranges::fill(result->elements, kNan);
  }
  item.store(1, values);
  item.store(2, vectors);
}

void svd(const LinalgCall& call, const Item& item) {
  const bool is_wide = call.m < call.n;
  const HostMatrix a = item.load(0, call.m, call.n, is_wide);
  const auto width = [&](int64_t rows) {
    return !call.needs_vectors ? 0 : call.full ? rows : call.least();
  };
  HostMatrix values(call.least(), 1);
  HostMatrix u(call.m, width(call.m));
  HostMatrix v(call.n, width(call.n));
  HostMatrix* tall = call.needs_vectors ? (is_wide ? &v : &u) : nullptr;
  if (is_finite(a) && factor_singular(a, values, tall, is_wide ? &u : &v)) {
    if (call.needs_vectors) settle_signs(u, call.least(), &v);
  } else {
    for (HostMatrix* result : {&values, &u, &v}) std::ranges::fill(result->elements, kNan);
  }
  item.store(1, u);
  item.store(2, values);
  item.store(3, v, /*transposes=*/true);
}

Kind kind_of(Op op) {
  switch (op) {
    case Op::cholesky:
      return Kind::cholesky;
    case Op::triangular_solve:
      return Kind::triangular_solve;
    case Op::lu:
      return Kind::lu;
    case Op::pivot_order:
      return Kind::pivot_order;
    case Op::qr:
      return Kind::qr;
    case Op::eigh:
      return Kind::eigh;
    case Op::svd:
      return Kind::svd;
    default:
      fail_internal(info(op).name, " is no primitive of linear algebra.");
  }
}

}  // namespace

LinalgCall describe_linalg(Op op, const Attributes& attributes, const Types& operands) {
  const TensorType& last = operands.back();
  const auto flag = [&](const char* name) {
    return attributes.find(name) != nullptr && attributes.flag(name);
  };
  const bool of_pivots = op == Op::pivot_order;
  const size_t arguments = operands.size() + infer_types(op, operands, attributes).size();
  return {.kind = kind_of(op),
          .dtype = last.dtype,
          .batch = product(head(last.shape, last.rank() - (of_pivots ? 1 : 2))),
          .m = of_pivots ? attributes.integer("size") : last.shape[last.rank() - 2],
          .n = last.shape.back(),
          .lower = flag("lower"),
          .unit_diagonal = flag("unit_diagonal"),
          .full = flag("full"),
          .row_major = std::vector<bool>(arguments, true)};
}

void run_linalg(const LinalgCall& call, std::span<void* const> arguments, int64_t begin,
                int64_t end) {
  constexpr std::array kByKind = {cholesky, triangular_solve, lu, pivot_order, qr, eigh, svd};
  for (int64_t index = begin; index < end; ++index) {
    kByKind.at(static_cast<size_t>(call.kind))(call, Item(call, arguments, index));
  }
}

}  // namespace plait::internal
