#include "plait/exec/cpu/gemm.h"

#include <algorithm>
#include <vector>

#include "plait/exec/cpu/lane_types.h"
#include "plait/exec/cpu/matmul.h"
#include "plait/exec/cpu/thread_pool.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/shape.h"

namespace plait::internal {
namespace {

// The work is cut up by its shape alone, so that the thread count changes no bit.
constexpr int64_t kBlockSide = 288;
// Blocks end where the patches of `multiply_matrices` do.
constexpr int64_t kRowMultiple = 24;
constexpr int64_t kColumnMultiple = 32;
// Threads share a long sum in multiples of this, and halves are widened this many at a time.
constexpr int64_t kBlockDepth = 1024;
// Longer sums are added up in double. `multiply_matrices` itself adds a few hundred terms at a time.
constexpr int64_t kFloatDepth = 5 * kBlockDepth;
// With fewer blocks than this, threads also share the pieces of a sum.
constexpr int64_t kEnoughTasks = 32;
// Up to this many multiplications, copying into panels costs more than it saves.
constexpr int64_t kTinyProduct = 256;
constexpr double kMultiplicationsPerCycle = 12;

struct Span {
  int64_t begin;
  int64_t size;
};

// An extent in pieces of one size, but for the last.
struct Cut {
  int64_t extent;
  int64_t size;

  int64_t count() const { return ceil_div(extent, size); }
  Span operator[](int64_t piece) const {
    return {piece * size, std::min(size, extent - piece * size)};
  }
};

Cut cut_evenly(int64_t extent, int64_t pieces, int64_t multiple) {
  return {extent, std::min(extent, ceil_div(ceil_div(extent, pieces), multiple) * multiple)};
}

// Smaller blocks copy the operands more often, but give more threads something to do.
int64_t block_side(const Gemm& gemm) {
  const int64_t tasks = gemm.batch * ceil_div(gemm.m, kBlockSide) * ceil_div(gemm.n, kBlockSide) *
                        ceil_div(gemm.k, kBlockDepth);
  return tasks < kEnoughTasks / 2 ? kBlockSide / 2 : kBlockSide;
}

// The calling thread keeps them, so that a warm product allocates nothing.
std::vector<std::vector<double>>& partial_totals(size_t count) {
  thread_local std::vector<std::vector<double>> totals;
  if (totals.size() < count) totals.resize(count);
  return totals;
}

template <DType kOperand, DType kResult>
class Product {
 public:
  Product(const Gemm& gemm, const void* lhs, const void* rhs, void* result,
          InstructionSet instructions)
      : gemm_(gemm),
        lhs_(static_cast<const Stored<kOperand>*>(lhs)),
        rhs_(static_cast<const Stored<kOperand>*>(rhs)),
        result_(static_cast<Stored<kResult>*>(result)),
        instructions_(instructions),
        rows_(cut_evenly(gemm.m, ceil_div(gemm.m, block_side(gemm)), kRowMultiple)),
        columns_(cut_evenly(gemm.n, ceil_div(gemm.n, block_side(gemm)), kColumnMultiple)) {}

  void run(int threads) const {
    const int64_t blocks = gemm_.batch * rows_.count() * columns_.count();
    const int64_t area = rows_.size * columns_.size;
    const Cut parts = cut_evenly(gemm_.k, std::max<int64_t>(kEnoughTasks / blocks, 1), kBlockDepth);
    // Reading the operands counts too, for a thin product.
    const double cost = static_cast<double>(area + 4 * (rows_.size + columns_.size)) *
                        (1 + static_cast<double>(parts.size) / kMultiplicationsPerCycle);
    const int64_t count = parts.count();
    // The totals of each part of each block, if there are several.
    std::vector<std::vector<double>>& totals = partial_totals(count > 1 ? blocks * count : 0);
    parallel_for(blocks * count, cost, threads, [&](int64_t begin, int64_t end) {
      thread_local Workspace workspace;
      for (int64_t task = begin; task < end; ++task) {
        if (count == 1) {
          compute(block_at(task), workspace);
        } else {
          add_up(block_at(task / count), parts[task % count], workspace, totals[task]);
        }
      }
    });
    if (count == 1) return;
    parallel_for(blocks, static_cast<double>(area * count), threads,
                 [&](int64_t begin, int64_t end) {
                   for (int64_t block = begin; block < end; ++block) {
                     std::vector<double>& sums = totals[block * count];
                     for (int64_t part = 1; part < count; ++part)
                       add_to(sums, totals[block * count + part]);
                     store(block_at(block), sums);
                   }
                 });
  }

 private:
  using T = Lane<kOperand>;
  using Operand = MatrixView<const Stored<kOperand>>;

  static constexpr int64_t kPieceDepth = is_half(kOperand) ? kBlockDepth : kFloatDepth;

  struct Block {
    Operand lhs;
    Operand rhs;
    MatrixView<Stored<kResult>> result;
  };

  struct Workspace {
    std::vector<T> wide_lhs;
    std::vector<T> wide_rhs;
    std::vector<T> product;
    std::vector<double> totals;
  };

  Block block_at(int64_t block) const {
    const int64_t across = columns_.count();
    const int64_t down = rows_.count();
    const int64_t batch = block / across / down;
    const Span rows = rows_[block / across % down];
    const Span columns = columns_[block % across];
    const MatrixStrides& a = gemm_.lhs;
    const MatrixStrides& b = gemm_.rhs;
    return {
        {lhs_ + batch * a.batch + rows.begin * a.row, rows.size, gemm_.k, a.row, a.column},
        {rhs_ + batch * b.batch + columns.begin * b.column, gemm_.k, columns.size, b.row, b.column},
        {result_ + (batch * gemm_.m + rows.begin) * gemm_.n + columns.begin, rows.size,
         columns.size, gemm_.n, 1}};
  }

  void compute(const Block& block, Workspace& workspace) const {
    if (block.result.rows * block.result.columns * gemm_.k <= kTinyProduct) {
      multiply_tiny(block);
      return;
    }
    if constexpr (!is_half(kResult)) {
      if (gemm_.k <= kPieceDepth) {
        multiply(block, {0, gemm_.k}, workspace, block.result);
        return;
      }
    }
    add_up(block, {0, gemm_.k}, workspace, workspace.totals);
    store(block, workspace.totals);
  }

  static void multiply_tiny(const Block& block) {
    for (int64_t i = 0; i < block.result.rows; ++i) {
      for (int64_t j = 0; j < block.result.columns; ++j) {
        T total = 0;
        for (int64_t p = 0; p < block.lhs.columns; ++p) {
          total += to_lane<kOperand>(block.lhs(i, p)) * to_lane<kOperand>(block.rhs(p, j));
        }
        block.result(i, j) = to_stored<kResult>(total);
      }
    }
  }

  void multiply(const Block& block, Span depth, Workspace& workspace,
                const MatrixView<T>& product) const {
    const Operand lhs = block.lhs.block(0, depth.begin, product.rows, depth.size);
    const Operand rhs = block.rhs.block(depth.begin, 0, depth.size, product.columns);
    multiply_matrices(widened(lhs, workspace.wide_lhs), widened(rhs, workspace.wide_rhs), product,
                      instructions_);
  }

  // Sets `totals` to the block's sums over a part of the depth.
  void add_up(const Block& block, Span part, Workspace& workspace,
              std::vector<double>& totals) const {
    const int64_t rows = block.result.rows;
    const int64_t columns = block.result.columns;
    workspace.product.resize(rows * columns);
    totals.assign(rows * columns, 0);
    const Cut pieces = {part.size, kPieceDepth};
    for (int64_t piece = 0; piece < pieces.count(); ++piece) {
      multiply(block, {part.begin + pieces[piece].begin, pieces[piece].size}, workspace,
               {workspace.product.data(), rows, columns, columns, 1});
      add_to(totals, workspace.product);
    }
  }

  template <class Addend>
  static void add_to(std::vector<double>& totals, const std::vector<Addend>& addends) {
    for (size_t i = 0; i < totals.size(); ++i) totals[i] += addends[i];
  }

  static void store(const Block& block, const std::vector<double>& totals) {
    const int64_t columns = block.result.columns;
    for (int64_t i = 0; i < block.result.rows; ++i) {
      std::transform(totals.data() + i * columns, totals.data() + (i + 1) * columns,
                     &block.result(i, 0),
                     [](double total) { return to_stored<kResult>(static_cast<T>(total)); });
    }
  }

  // Halves are copied into `wide`.
  static MatrixView<const T> widened(const Operand& matrix, [[maybe_unused]] std::vector<T>& wide) {
    if constexpr (is_half(kOperand)) {
      const bool row_major = matrix.column_stride == 1;
      const Operand lines = row_major ? matrix : matrix.transposed();
      wide.resize(lines.rows * lines.columns);
      for (int64_t i = 0; i < lines.rows; ++i) {
        std::transform(&lines(i, 0), &lines(i, 0) + lines.columns, wide.data() + i * lines.columns,
                       [](uint16_t bits) { return to_lane<kOperand>(bits); });
      }
      const MatrixView<const T> copy = {wide.data(), lines.rows, lines.columns, lines.columns, 1};
      return row_major ? copy : copy.transposed();
    } else {
      return matrix;
    }
  }

  const Gemm& gemm_;
  const Stored<kOperand>* lhs_;
  const Stored<kOperand>* rhs_;
  Stored<kResult>* result_;
  InstructionSet instructions_;
  Cut rows_;
  Cut columns_;
};

}  // namespace

void run_gemm(const Gemm& gemm, const void* lhs, const void* rhs, void* result, int threads,
              InstructionSet instructions) {
  const auto run = [&]<DType kOperand> {
    if constexpr (is_half(kOperand)) {
      if (gemm.result_dtype == f32) {
        Product<kOperand, f32>(gemm, lhs, rhs, result, instructions).run(threads);
        return;
      }
    }
    if constexpr (is_float(kOperand)) {
      Product<kOperand, kOperand>(gemm, lhs, rhs, result, instructions).run(threads);
    } else {
      fail_internal("a plan holds a matrix product of ", to_string(gemm.dtype), ".");
    }
  };
  with_dtype(gemm.dtype, run);
}

}  // namespace plait::internal
