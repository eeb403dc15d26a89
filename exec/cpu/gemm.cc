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
// Threads share a long sum in multiples of this.
constexpr int64_t kBlockDepth = 1024;
// Longer sums are added up in double. `multiply_matrices` itself adds a few hundred terms at a
// time.
constexpr int64_t kFloatDepth = 5 * kBlockDepth;
// Of a factor that is gathered or widened, so that the copy stays in the second-level cache.
constexpr int64_t kCopiedDepth = 320;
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

using Axes = std::vector<std::pair<int64_t, int64_t>>;

int64_t offset_along(const Axes& axes, int64_t position) {
  int64_t offset = 0;
  for (const auto& [extent, stride] : axes) {
    offset += position % extent * stride;
    position /= extent;
  }
  return offset;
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

  // A part of one matrix of the batch.
  struct Operand {
    const Stored<kOperand>* start;
    const MatrixStrides& strides;
    Span rows;
    Span columns;

    bool is_nested() const { return !strides.row_axes.empty(); }
    int64_t row_offset(int64_t i) const {
      return is_nested() ? offset_along(strides.row_axes, rows.begin + i)
                         : (rows.begin + i) * strides.row;
    }
    int64_t column_offset(int64_t j) const {
      return is_nested() ? offset_along(strides.column_axes, columns.begin + j)
                         : (columns.begin + j) * strides.column;
    }
    const Stored<kOperand>& operator()(int64_t i, int64_t j) const {
      return start[row_offset(i) + column_offset(j)];
    }
  };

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
    return {{lhs_ + batch * a.batch, a, rows, {0, gemm_.k}},
            {rhs_ + batch * b.batch, b, {0, gemm_.k}, columns},
            {result_ + (batch * gemm_.m + rows.begin) * gemm_.n + columns.begin, rows.size,
             columns.size, gemm_.n, 1}};
  }

  void compute(const Block& block, Workspace& workspace) const {
    if (block.result.rows * block.result.columns * gemm_.k <= kTinyProduct) {
      multiply_tiny(block);
      return;
    }
    if constexpr (!is_half(kResult)) {
      if (gemm_.k <= kFloatDepth) {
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
        for (int64_t p = 0; p < block.lhs.columns.size; ++p) {
          total += to_lane<kOperand>(block.lhs(i, p)) * to_lane<kOperand>(block.rhs(p, j));
        }
        block.result(i, j) = to_stored<kResult>(total);
      }
    }
  }

  void multiply(const Block& block, Span depth, Workspace& workspace,
                const MatrixView<T>& product) const {
    const bool copies = is_half(kOperand) || block.lhs.is_nested() || block.rhs.is_nested();
    const Cut rounds = cut_evenly(depth.size, copies ? ceil_div(depth.size, kCopiedDepth) : 1, 1);
    Operand lhs = block.lhs;
    Operand rhs = block.rhs;
    for (int64_t round = 0; round < rounds.count(); ++round) {
      lhs.columns = rhs.rows = {depth.begin + rounds[round].begin, rounds[round].size};
      multiply_matrices(as_matrix(lhs, workspace.wide_lhs), as_matrix(rhs, workspace.wide_rhs),
                        product, instructions_, /*adds=*/round > 0);
    }
  }

  // Sets `totals` to the block's sums over a part of the depth.
  void add_up(const Block& block, Span part, Workspace& workspace,
              std::vector<double>& totals) const {
    const int64_t rows = block.result.rows;
    const int64_t columns = block.result.columns;
    workspace.product.resize(rows * columns);
    totals.assign(rows * columns, 0);
    const Cut pieces = {part.size, kFloatDepth};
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

  // Halves and nested axes are copied into `copy`, run by run.
  static MatrixView<const T> as_matrix(const Operand& matrix, std::vector<T>& copy) {
    const MatrixStrides& strides = matrix.strides;
    if constexpr (!is_half(kOperand)) {
      if (!matrix.is_nested())
        return {&matrix(0, 0), matrix.rows.size, matrix.columns.size, strides.row, strides.column};
    }
    const bool row_major = strides.column == 1;
    const int64_t lines = (row_major ? matrix.rows : matrix.columns).size;
    const auto [first, length] = row_major ? matrix.columns : matrix.rows;
    const int64_t run = matrix.is_nested()
                            ? (row_major ? strides.column_axes : strides.row_axes)[0].first
                            : first + length;
    copy.resize(std::max<size_t>(copy.size(), lines * length));
    for (int64_t done = 0; done < length;) {
      const int64_t count = std::min(run - (first + done) % run, length - done);
      const Stored<kOperand>* start =
          matrix.start + (row_major ? matrix.column_offset(done) : matrix.row_offset(done));
      for (int64_t i = 0; i < lines; ++i) {
        const Stored<kOperand>* source =
            start + (row_major ? matrix.row_offset(i) : matrix.column_offset(i));
        if constexpr (is_half(kOperand)) {
          std::transform(source, source + count, &copy[i * length + done],
                         [](uint16_t bits) { return to_lane<kOperand>(bits); });
        } else {
          std::copy_n(source, count, &copy[i * length + done]);
        }
      }
      done += count;
    }
    const MatrixView<const T> view = {copy.data(), lines, length, length, 1};
    return row_major ? view : view.transposed();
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
