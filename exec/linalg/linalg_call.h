#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "plait/graph/core/type.h"

namespace plait::internal {

// A primitive of graph/linalg_ops.def. Arguments: its operands and then its results, all dense,
// with one matrix after another. No size is 0. On CUDA it leaves to exec/plan/lower/linalg.cc what
// LAPACK leaves undefined: the other triangle, signs, and the results of a failure.
struct LinalgCall {
  enum class Kind : uint8_t { cholesky, triangular_solve, lu, pivot_order, qr, eigh, svd };

  Kind kind = Kind::cholesky;
  DType dtype = f32;  // or f64
  int64_t batch = 1;
  // The sides of the last operand. For pivot_order, the lengths of the order and of the pivots.
  int64_t m = 1;
  int64_t n = 1;
  bool lower = false;
  bool unit_diagonal = false;
  bool full = false;
  bool needs_vectors = true;  // Otherwise eigh and svd write only the values.
  // By argument: whether its matrices are stored row by row.
  std::vector<bool> row_major = {};

  int64_t least() const { return m < n ? m : n; }
  // For one matrix. Those of the iterations are rough.
  double flops() const {
    const auto k = static_cast<double>(least());
    const auto elements = static_cast<double>(m) * static_cast<double>(n);
    switch (kind) {
      case Kind::cholesky:
        return elements * k / 3;
      case Kind::triangular_solve:
        return elements * static_cast<double>(m);
      case Kind::lu:
        return (elements - k * k / 3) * k;
      case Kind::pivot_order:
        return 0;
      case Kind::qr:
        return 4 * (elements - k * k / 3) * k;
      default:
        return (needs_vectors ? 9 : 2) * elements * k;
    }
  }
  // Whether CUDA's libraries do the batch in one call, and not one matrix at a time.
  bool is_batched_on_cuda() const {
    switch (kind) {
      case Kind::cholesky:
        return batch > 1 && n <= 128 * batch;
      case Kind::triangular_solve:
        return batch > 8 || (batch > 1 && m < 64);
      case Kind::lu:
        return batch > 1 && m == n && n <= 512 && n <= 32 * batch;
      case Kind::qr:
        return m <= 256 && m <= 16 * batch && n <= 256;
      default:
        return m <= 32 && n <= 32;
    }
  }

  auto operator<=>(const LinalgCall&) const = default;
};

}  // namespace plait::internal
