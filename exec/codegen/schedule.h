// How a kernel's rows and columns are spread over CUDA threads. This affects speed, and the order
// of a sum, but nothing else.
#pragma once

#include <cstdint>
#include <optional>

#include "plait/exec/plan/ir/kernel.h"
#include "plait/exec/plan/target.h"

namespace plait::internal {

// A thread handles `lanes` neighbouring rows or columns at once, so that it can use wide accesses.
// A block has `row_threads` x `column_threads` threads and owns whole rows. A kernel without
// reductions is the case of one column, and only there may the lanes leave a rest of rows.
struct RowSchedule {
  int64_t row_lanes = 1;
  int64_t column_lanes = 1;
  int64_t row_threads = 1;
  int64_t column_threads = 1;
  bool row_threads_fastest = false;
  // Whether a thread keeps its columns in registers between phases, or reads them again.
  bool resident = false;
  int64_t resident_blocks = 0;  // as in KernelBody
};

// For a kernel without reductions that writes along `across` but reads mostly along `along`.
// With row = (outer * along + y) * across + x, a block passes a tile through shared memory.
struct TransposeSchedule {
  int64_t across = 1;
  int64_t along = 1;
};

inline constexpr int64_t kWarp = 32;

RowSchedule choose_row_schedule(const Kernel& kernel, const Target& target);
std::optional<TransposeSchedule> choose_transpose_schedule(const Kernel& kernel);

// After scheduling, indices are in these variables.
inline constexpr int kLaneVariable = 2;
Kernel with_variables(Kernel kernel, const Index& row, const Index& column);

// The index of lane 0, if `index` steps by one element a lane from an aligned start.
std::optional<Index> vector_start(const Index& index, int64_t lanes);

}  // namespace plait::internal
