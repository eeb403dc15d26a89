// A kernel translated into tile ops.
#pragma once

#include <cstdint>
#include <vector>

#include "plait/exec/cpu/tile_index.h"
#include "plait/exec/cpu/tile_op.h"
#include "plait/exec/plan/ir/kernel.h"

namespace plait::internal {

// Ops that run for each start column first_column, first_column + pitch, ... below end_column.
struct TileLoop {
  int64_t first_column = 0;
  int64_t end_column = 1;
  std::vector<TileOp> ops = {};
};

// All the work on one band of rows.
struct TileProgram {
  std::vector<TileLoop> loops;
  int registers = 0;
  int64_t scratch_bytes = 0;
};

TileProgram make_tile_program(const Kernel& kernel, const PhasedKernel& phased,
                              const Tiling& tiling, int64_t rows);

}  // namespace plait::internal
