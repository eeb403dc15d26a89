// Eigen is compiled for the oldest processors, and uses one thread. So a large solve, Cholesky or
// LU factorisation is halved until Eigen's share is small, and the rest is matmuls.
#include "plait/exec/cpu/blocked_linalg.h"

#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>
#include <vector>

#include "plait/exec/cpu/matmul.h"
#include "plait/exec/cpu/scratch.h"
#include "plait/exec/cpu/thread_pool.h"
#include "plait/exec/linalg/factorizations.h"
#include "plait/exec/linalg/host_linalg.h"
#include "plait/graph/core/shape.h"

namespace plait::internal {
namespace {

using Kind = LinalgCall::Kind;

constexpr int64_t kLeastSide = 64;  // of a matrix that is halved
constexpr int64_t kLeaf = 16;
constexpr int64_t kTileRows = 240;
constexpr int64_t kTileColumns = 192;
constexpr double kFlopsInACycle = 32;

// Whole leaves, so that products get whole vectors.
int64_t first_half(int64_t size) { return ceil_div(size / 2, kLeaf) * kLeaf; }

template <class T>
MatrixView<const T> to_read(const MatrixView<T>& a) {
  return {a.data, a.rows, a.columns, a.row_stride, a.column_stride};
}

// Calls `visit(row, column)` in squares, which suits two layouts at once.
template <class Visit>
void for_each_element(int64_t rows, int64_t columns, const Visit& visit) {
  constexpr int64_t kSide = 32;
  for (int64_t top = 0; top < rows; top += kSide) {
    for (int64_t left = 0; left < columns; left += kSide) {
      for (int64_t i = top; i < std::min(top + kSide, rows); ++i) {
        for (int64_t j = left; j < std::min(left + kSide, columns); ++j) visit(i, j);
      }
    }
  }
}

template <class From, class To>
void copy(const MatrixView<From>& from, const MatrixView<To>& to) {
  for_each_element(to.rows, to.columns,
                   [&](int64_t i, int64_t j) { to(i, j) = static_cast<To>(from(i, j)); });
}

template <class T>
class Blocked {
 public:
  using View = MatrixView<T>;

  Blocked(int threads, InstructionSet instructions)
      : threads_(threads), instructions_(instructions) {}

  void run(const LinalgCall& call, std::span<void* const> arguments, int64_t index) const {
    const auto matrix = [&](size_t argument, int64_t rows, int64_t columns) -> View {
      T* data = static_cast<T*>(arguments[argument]) + index * rows * columns;
      return call.row_major[argument] ? View{data, rows, columns, columns, 1}
                                      : View{data, rows, columns, 1, rows};
    };
    if (call.kind == Kind::triangular_solve) {
      solve(matrix(0, call.m, call.m), call.lower, call.unit_diagonal, matrix(1, call.m, call.n),
            matrix(2, call.m, call.n));
      return;
    }
    const View a = matrix(1, call.m, call.n);
    copy(matrix(0, call.m, call.n), a);
    auto* integers = static_cast<int32_t*>(arguments[2]);
    if (call.kind == Kind::lu) {
      lu(a, integers + index * call.least());
      return;
    }
    const int32_t info = integers[index] = cholesky(a);
    for_each_element(a.rows, a.columns, [&](int64_t i, int64_t j) {
      if (info != 0 || i < j) a(i, j) = info != 0 ? std::numeric_limits<T>::quiet_NaN() : 0;
    });
  }

 private:
  // `x` may be `b`. Each thread takes some columns, in a row-major copy that stays in its cache.
  void solve(const View& a, bool lower, bool unit_diagonal, const View& b, const View& x) const {
    const int64_t width = std::min(kTileColumns, b.columns);
    const auto cost = static_cast<double>(a.rows * a.rows * width) / kFlopsInACycle;
    const int64_t parts = ceil_div(b.columns, width);
    const Blocked each(parts == 1 ? threads_ : 1, instructions_);
    parallel_for(parts, cost, threads_, [&](int64_t begin, int64_t end) {
      std::vector<T> room(b.rows * width);
      for (int64_t left = begin * width; left < std::min(end * width, b.columns); left += width) {
        const int64_t columns = std::min(width, b.columns - left);
        const View part = {room.data(), b.rows, columns, columns, 1};
        copy(b.block(0, left, b.rows, columns), part);
        each.solve_rows(a, lower, unit_diagonal, part);
        copy(part, x.block(0, left, b.rows, columns));
      }
    });
  }

  void solve_rows(const View& a, bool lower, bool unit_diagonal, const View& b) const {
    if (a.rows <= kLeaf) {
      substitute(a, lower, unit_diagonal, b);
      return;
    }
    const int64_t half = first_half(a.rows);
    const int64_t first = lower ? 0 : a.rows - half;  // of the rows that are solved first
    const int64_t next = lower ? half : 0;
    const View early = b.block(first, 0, half, b.columns);
    const View late = b.block(next, 0, a.rows - half, b.columns);
    solve_rows(a.block(first, first, half, half), lower, unit_diagonal, early);
    subtract_product(a.block(next, first, late.rows, half), early, late);
    solve_rows(a.block(next, next, late.rows, late.rows), lower, unit_diagonal, late);
  }

  static void substitute(const View& a, bool lower, bool unit_diagonal, const View& b) {
    for (int64_t step = 0; step < a.rows; ++step) {
      const int64_t i = lower ? step : a.rows - 1 - step;
      T* __restrict row = &b(i, 0);
      for (int64_t k = lower ? 0 : i + 1; k < (lower ? i : a.rows); ++k) {
        const T weight = a(i, k);
        const T* __restrict solved = &b(k, 0);
        for (int64_t j = 0; j < b.columns; ++j) row[j] -= weight * solved[j];
      }
      const T diagonal = unit_diagonal ? 1 : a(i, i);
      for (int64_t j = 0; j < b.columns; ++j) row[j] /= diagonal;
    }
  }

  // It leaves anything above the diagonal.
  int32_t cholesky(const View& a) const {
    if (a.rows <= 2 * kLeaf) return by_eigen(a, factor_cholesky);
    const int64_t half = first_half(a.rows);
    const int64_t rest = a.rows - half;
    const View corner = a.block(0, 0, half, half);
    if (const int32_t info = cholesky(corner)) return info;
    const View beside = a.block(half, 0, rest, half).transposed();
    solve(corner, /*lower=*/true, /*unit_diagonal=*/false, beside, beside);
    const View remainder = a.block(half, half, rest, rest);
    subtract_product(beside.transposed(), beside, remainder, /*only_lower=*/true);
    const int32_t info = cholesky(remainder);
    return info == 0 ? 0 : info + static_cast<int32_t>(half);
  }

  void lu(const View& a, int32_t* pivots) const {
    const int64_t least = std::min(a.rows, a.columns);
    if (least <= kLeaf) {
      by_eigen(a, [&](HostMatrix& wide) {
        factor_lu(wide, pivots);
        return 0;
      });
      return;
    }
    const int64_t half = first_half(least);
    const View left = a.block(0, 0, a.rows, half);
    const View right = a.block(0, half, a.rows, a.columns - half);
    lu(left, pivots);
    exchange_rows(right, pivots, 0, half);
    const View top = right.block(0, 0, half, right.columns);
    solve(left.block(0, 0, half, half), /*lower=*/true, /*unit_diagonal=*/true, top, top);
    const View remainder = right.block(half, 0, a.rows - half, right.columns);
    subtract_product(left.block(half, 0, remainder.rows, half), top, remainder);
    lu(remainder, pivots + half);
    for (int64_t i = half; i < least; ++i) pivots[i] += static_cast<int32_t>(half);
    exchange_rows(left, pivots, half, least);
  }

  static void exchange_rows(const View& a, const int32_t* pivots, int64_t begin, int64_t end) {
    for (int64_t j = 0; j < a.columns; ++j) {
      for (int64_t i = begin; i < end; ++i) std::swap(a(i, j), a(pivots[i] - 1, j));
    }
  }

  template <class Factor>
  static int32_t by_eigen(const View& a, const Factor& factor) {
    HostMatrix wide(a.rows, a.columns);
    const MatrixView<double> view = {wide.elements.data(), a.rows, a.columns, 1, a.rows};
    copy(a, view);
    const int32_t info = factor(wide);
    copy(view, a);
    return info;
  }

  // If `only_lower`, tiles above the diagonal are left out.
  void subtract_product(View lhs, View rhs, View result, bool only_lower = false) const {
    const bool is_turned = result.column_stride != 1;
    if (is_turned) {
      std::tie(lhs, rhs, result) =
          std::tuple(rhs.transposed(), lhs.transposed(), result.transposed());
    }
    const int64_t across = ceil_div(result.columns, kTileColumns);
    const auto subtract_tile = [&](int64_t tile) {
      const int64_t top = tile / across * kTileRows;
      const int64_t left = tile % across * kTileColumns;
      const int64_t rows = std::min(kTileRows, result.rows - top);
      const int64_t columns = std::min(kTileColumns, result.columns - left);
      if (only_lower && (is_turned ? left + columns <= top : top + rows <= left)) return;
      thread_local Scratch memory;
      const View product = {memory.reserve<T>(rows * columns), rows, columns, columns, 1};
      multiply_matrices(to_read(lhs.block(top, 0, rows, lhs.columns)),
                        to_read(rhs.block(0, left, rhs.rows, columns)), product, instructions_);
      for (int64_t i = 0; i < rows; ++i) {
        T* row = &result(top + i, left);
        for (int64_t j = 0; j < columns; ++j) row[j] -= product.data[i * columns + j];
      }
    };
    const int64_t tiles = ceil_div(result.rows, kTileRows) * across;
    const auto flops = static_cast<double>(2 * result.rows * result.columns * lhs.columns);
    parallel_for(tiles, flops / kFlopsInACycle / static_cast<double>(tiles), threads_,
                 [&](int64_t begin, int64_t end) {
                   for (int64_t tile = begin; tile < end; ++tile) subtract_tile(tile);
                 });
  }

  int threads_;
  InstructionSet instructions_;
};

bool is_worth_halving(const LinalgCall& call) {
  if (call.kind == Kind::triangular_solve) return call.m >= kLeastSide;
  return (call.kind == Kind::cholesky || call.kind == Kind::lu) && call.least() >= kLeastSide;
}

}  // namespace

void run_linalg_on_cpu(const LinalgCall& call, std::span<void* const> arguments, int threads,
                       InstructionSet instructions) {
  constexpr double kOverhead = 500;  // in cycles, of a matrix's copies
  const double cost = kOverhead + call.flops();
  if (!is_worth_halving(call)) {
    parallel_for(call.batch, cost, threads,
                 [&](int64_t begin, int64_t end) { run_linalg(call, arguments, begin, end); });
    return;
  }
  const int within = call.batch < threads ? threads : 1;  // for each matrix
  parallel_for(call.batch, cost, threads / within, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      call.dtype == f64 ? Blocked<double>(within, instructions).run(call, arguments, index)
                        : Blocked<float>(within, instructions).run(call, arguments, index);
    }
  });
}

}  // namespace plait::internal
