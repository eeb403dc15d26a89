#include "plait/exec/cpu/gemm.h"

#include <algorithm>
#include <vector>

#include "plait/exec/cpu/lane_types.h"
#include "plait/exec/cpu/matrix_product.h"
#include "plait/exec/cpu/thread_pool.h"
#include "plait/graph/fail.h"
#include "plait/graph/shape.h"

namespace plait::internal {
namespace {

// The result is cut into blocks by its shape alone, so that the thread count changes no bit.
constexpr int64_t kBlockSide = 256;
// Longer sums are added up in double from pieces of this length.
constexpr int64_t kBlockDepth = 4096;
// Up to this many multiplications, Eigen's packing costs more than it saves.
constexpr int64_t kTinyProduct = 256;

struct Span {
  int64_t begin;
  int64_t size;
};

Span piece_of(int64_t extent, int64_t piece_size, int64_t piece) {
  return {piece * piece_size, std::min(piece_size, extent - piece * piece_size)};
}

// Computes blocks of the result on one thread.
template <DType kOperand, DType kResult>
class BlockMultiplier {
 public:
  BlockMultiplier(const Gemm& gemm, const void* lhs, const void* rhs, void* result)
      : gemm_(gemm),
        lhs_(static_cast<const Stored<kOperand>*>(lhs)),
        rhs_(static_cast<const Stored<kOperand>*>(rhs)),
        result_(static_cast<Stored<kResult>*>(result)) {}

  void compute(int64_t batch, Span rows, Span columns) {
    const auto* lhs = lhs_ + batch * gemm_.lhs.batch + rows.begin * gemm_.lhs.row;
    const auto* rhs = rhs_ + batch * gemm_.rhs.batch + columns.begin * gemm_.rhs.column;
    auto* result = result_ + (batch * gemm_.m + rows.begin) * gemm_.n + columns.begin;
    if (rows.size * columns.size <= kTinyProduct / gemm_.k) {
      multiply_tiny(lhs, rhs, result, rows.size, columns.size);
    } else {
      multiply(lhs, rhs, result, rows.size, columns.size);
    }
  }

 private:
  using T = Lane<kOperand>;

  void multiply_tiny(const Stored<kOperand>* lhs, const Stored<kOperand>* rhs,
                     Stored<kResult>* result, int64_t rows, int64_t columns) const {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) {
        T total = 0;
        for (int64_t p = 0; p < gemm_.k; ++p) {
          total += to_lane<kOperand>(lhs[i * gemm_.lhs.row + p * gemm_.lhs.column]) *
                   to_lane<kOperand>(rhs[p * gemm_.rhs.row + j * gemm_.rhs.column]);
        }
        result[i * gemm_.n + j] = to_stored<kResult>(total);
      }
    }
  }

  void multiply(const Stored<kOperand>* lhs, const Stored<kOperand>* rhs, Stored<kResult>* result,
                int64_t rows, int64_t columns) {
    const auto multiply_piece = [&](int64_t piece, T* product, int64_t stride) {
      const Span depth = piece_of(gemm_.k, kBlockDepth, piece);
      multiply_matrices(
          view(lhs + depth.begin * gemm_.lhs.column, gemm_.lhs, rows, depth.size, wide_lhs_),
          view(rhs + depth.begin * gemm_.rhs.row, gemm_.rhs, depth.size, columns, wide_rhs_),
          product, stride);
    };
    const int64_t pieces = ceil_div(gemm_.k, kBlockDepth);
    if constexpr (!is_half(kResult)) {
      if (pieces == 1) {
        multiply_piece(0, result, gemm_.n);
        return;
      }
    }
    product_.resize(rows * columns);
    totals_.assign(rows * columns, 0);
    for (int64_t piece = 0; piece < pieces; ++piece) {
      multiply_piece(piece, product_.data(), columns);
      for (size_t i = 0; i < totals_.size(); ++i) totals_[i] += product_[i];
    }
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) {
        result[i * gemm_.n + j] = to_stored<kResult>(static_cast<T>(totals_[i * columns + j]));
      }
    }
  }

  // Halves are widened into `wide`.
  static MatrixView<T> view(const Stored<kOperand>* data, const MatrixStrides& strides,
                            int64_t rows, int64_t columns, [[maybe_unused]] std::vector<T>& wide) {
    const bool row_major = strides.column == 1 && strides.row >= columns;
    const int64_t lines = row_major ? rows : columns;
    const int64_t length = row_major ? columns : rows;
    const int64_t stride = row_major ? strides.row : strides.column;
    if constexpr (is_half(kOperand)) {
      wide.resize(lines * length);
      for (int64_t line = 0; line < lines; ++line) {
        std::transform(data + line * stride, data + line * stride + length,
                       wide.data() + line * length,
                       [](uint16_t bits) { return to_lane<kOperand>(bits); });
      }
      return {wide.data(), lines, length, length, row_major};
    } else {
      return {data, lines, length, stride, row_major};
    }
  }

  const Gemm& gemm_;
  const Stored<kOperand>* lhs_;
  const Stored<kOperand>* rhs_;
  Stored<kResult>* result_;
  std::vector<T> wide_lhs_;
  std::vector<T> wide_rhs_;
  std::vector<T> product_;
  std::vector<double> totals_;
};

template <DType kOperand, DType kResult>
void run_typed(const Gemm& gemm, const void* lhs, const void* rhs, void* result, int threads) {
  const int64_t down = ceil_div(gemm.m, kBlockSide);
  const int64_t across = ceil_div(gemm.n, kBlockSide);
  const int64_t height = ceil_div(gemm.m, down);
  const int64_t width = ceil_div(gemm.n, across);
  const double cost = static_cast<double>(height * width) * (1 + static_cast<double>(gemm.k) / 3);
  parallel_for(gemm.batch * down * across, cost, threads, [&](int64_t begin, int64_t end) {
    BlockMultiplier<kOperand, kResult> multiplier(gemm, lhs, rhs, result);
    for (int64_t block = begin; block < end; ++block) {
      multiplier.compute(block / across / down, piece_of(gemm.m, height, block / across % down),
                         piece_of(gemm.n, width, block % across));
    }
  });
}

decltype(&run_gemm) runner_for(const Gemm& gemm) {
  const bool widens = gemm.result_dtype != gemm.dtype;
  if (gemm.dtype == f64) return run_typed<f64, f64>;
  if (gemm.dtype == f32) return run_typed<f32, f32>;
  if (gemm.dtype == f16) return widens ? run_typed<f16, f32> : run_typed<f16, f16>;
  if (gemm.dtype == bf16) return widens ? run_typed<bf16, f32> : run_typed<bf16, bf16>;
  fail_internal("a plan holds a matrix product of ", to_string(gemm.dtype), ".");
}

}  // namespace

void run_gemm(const Gemm& gemm, const void* lhs, const void* rhs, void* result, int threads) {
  runner_for(gemm)(gemm, lhs, rhs, result, threads);
}

}  // namespace plait::internal
