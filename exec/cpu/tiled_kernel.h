// Runs a kernel without a compiler, by interpreting each instruction for a whole tile at a time.
#pragma once

#include <optional>
#include <span>

#include "plait/exec/cpu/tile_program.h"
#include "plait/exec/plan/ir/kernel.h"

namespace plait::internal {

class TiledKernel {
 public:
  explicit TiledKernel(const Kernel& kernel, InstructionSet instructions = best_instruction_set());

  // Returns a bad index if there is one, and the same one with any number of threads.
  std::optional<BadIndex> run(std::span<void* const> arguments, int threads) const;

 private:
  std::optional<BadIndex> run_bands(std::span<void* const> arguments, int64_t begin,
                                    int64_t end) const;

  InstructionSet instructions_;
  Tiling tiling_;
  TileProgram full_band_;
  TileProgram last_band_;  // for the rows that the pitch leaves over
  bool rows_collide_;
  double band_cost_;
};

}  // namespace plait::internal
