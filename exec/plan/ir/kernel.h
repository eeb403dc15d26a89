// A fused kernel, independent of any back end.
//
// A kernel covers `rows` independent rows of `columns` elements. Its indices are expressions in
// the row and the column. A reduction combines the columns of a row, and later instructions may
// use its result. A kernel without reductions has one column.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "plait/exec/plan/ir/index.h"
#include "plait/graph/core/scalar.h"
#include "plait/graph/op.h"

namespace plait::internal {

inline constexpr int kRowVariable = 0;
inline constexpr int kColumnVariable = 1;
inline constexpr int kNoGuard = -1;
// Of a kernel with a store_sum, whose threads each keep the sums of some columns.
inline constexpr int64_t kMaxColumnsToSum = 8192;

// Its result is named by its position in the kernel, and is rounded or wrapped to `dtype`.
struct Instruction {
  enum class Kind : uint8_t {
    constant,     // `value`, which `dtype` holds exactly
    index,        // `index`, as an i64
    in_range,     // whether 0 <= `index` < `limit`
    load,         // element `index` of `argument`; if `guard` is false, 0 and no access
    apply,        // `op` on `operands`: an op of elementwise.def, cast or where; or
                  // random_bits, of two key words, the counter, the stream and which word
    check_index,  // operand 0 as an i64 if it is in [0, limit); otherwise 0, and unless `guard` is
                  // false the run reports `Plan::index_errors[site]`
    reduce,       // `op` (sum, amax or amin) of operand 0 over the row; never of a half type
    store,        // writes operand 0 to element `index` of `argument`
    accumulate,   // adds it there; rows may collide; f64, f32, i64, i32 or u32; with one column, or
                  // after a matmul
    store_sum,    // on a GPU, writes there the f32 sum of operand 0 over a group of `limit` rows;
                  // `index` depends only on the group and the column
  };

  Kind kind = Kind::constant;
  DType dtype = f32;
  Op op = Op::constant;
  std::vector<int> operands = {};
  Index index = 0;
  int argument = 0;
  int guard = kNoGuard;  // a bool instruction
  int64_t limit = 0;
  int site = 0;
  Scalar value = 0;

  bool writes() const {
    return kind == Kind::store || kind == Kind::accumulate || kind == Kind::store_sum;
  }
  // The instructions that this one reads: operands, guard and computed indices.
  std::vector<int> dependencies() const;
};

// Says that a kernel is a batch of matmuls, for a back end that can use the fact. Row
// (b * m + i) * n + j is an element of the result. The only reduction sums the f32 products of a
// factor that does not depend on j and one that does not depend on i, in that order. The factors
// use no computed index, and nothing else depends on the column.
struct MatmulShape {
  DType dtype = f32;  // holds the factors exactly: f32, f16 or bf16
  int64_t batch = 1;
  int64_t m = 1;
  int64_t n = 1;
};

// No two rows store to the same element. If an argument is both loaded and stored, every load is of
// the element that is stored, and the store comes after them in the last phase.
struct Kernel {
  int64_t rows = 1;
  int64_t columns = 1;
  // Whether neighbours in memory are mostly in the next row, as in a sum over axis 0.
  bool rows_are_adjacent = false;
  std::vector<Instruction> instructions;  // each after its dependencies
  // It writes a donated input, so it must not run once an index has been out of range.
  bool halts_on_error = false;
  std::optional<MatmulShape> matmul = std::nullopt;

  bool checks_indices() const;
  // The `limit` that its store_sums share, or 1.
  int64_t rows_in_a_group() const;
};

// `roots` and the instructions that they need, in order.
std::vector<int> needed_for(const Kernel& kernel, const std::vector<int>& roots);

// For each row, a back end runs the phases in order: `once`, and then `each_column` for every
// column. `each_column` is complete: it repeats what it needs of earlier phases' `each_column`.
// A reduction in it takes in one column, and has its result when the phase ends.
struct Phase {
  std::vector<int> once;
  std::vector<int> each_column;
};

struct PhasedKernel {
  std::vector<Phase> phases;
  std::vector<bool> varies_by_column;  // for each instruction; false for a reduction
};

PhasedKernel split_into_phases(const Kernel& kernel);

}  // namespace plait::internal
