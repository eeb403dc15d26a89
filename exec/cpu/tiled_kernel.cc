#include "plait/exec/cpu/tiled_kernel.h"

#include <algorithm>
#include <mutex>

#include "plait/exec/cpu/scratch.h"
#include "plait/exec/cpu/thread_pool.h"

namespace plait::internal {

TiledKernel::TiledKernel(const Kernel& kernel, InstructionSet instructions)
    : instructions_(instructions),
      tiling_(choose_tiling(kernel)),
      rows_collide_(std::ranges::count(kernel.instructions, Instruction::Kind::accumulate,
                                       &Instruction::kind) > 0),
      band_cost_(static_cast<double>(tiling_.pitch[kRowVariable] * kernel.columns) *
                 static_cast<double>(kernel.instructions.size())) {
  const PhasedKernel phased = split_into_phases(kernel);
  const int64_t pitch = tiling_.pitch[kRowVariable];
  full_band_ = make_tile_program(kernel, phased, tiling_, pitch);
  if (kernel.rows % pitch != 0) {
    last_band_ = make_tile_program(kernel, phased, tiling_, kernel.rows % pitch);
  }
}

std::optional<BadIndex> TiledKernel::run(std::span<void* const> arguments, int threads) const {
  const int64_t bands = ceil_div(tiling_.extent[kRowVariable], tiling_.pitch[kRowVariable]);
  std::mutex mutex;
  std::optional<BadIndex> first_bad;
  int64_t first_bad_range = bands;
  parallel_for(bands, band_cost_, rows_collide_ ? 1 : threads, [&](int64_t begin, int64_t end) {
    const std::optional<BadIndex> bad = run_bands(arguments, begin, end);
    if (!bad) return;
    const std::scoped_lock lock(mutex);
    if (begin > first_bad_range) return;
    first_bad_range = begin;
    first_bad = bad;
  });
  return first_bad;
}

std::optional<BadIndex> TiledKernel::run_bands(std::span<void* const> arguments, int64_t begin,
                                               int64_t end) const {
  thread_local Scratch scratch;
  thread_local Scratch registers;
  const size_t bytes = std::max(full_band_.scratch_bytes, last_band_.scratch_bytes);
  const size_t count = std::max(full_band_.registers, last_band_.registers);
  TileState state = {arguments.data(), registers.reserve<void*>(count),
                     scratch.reserve<std::byte>(bytes), instructions_};

  auto& [row, column] = state.start;
  const auto [row_pitch, column_pitch] = tiling_.pitch;
  for (int64_t band = begin; band < end && !state.bad_index; ++band) {
    row = band * row_pitch;
    const bool full = row + row_pitch <= tiling_.extent[kRowVariable];
    const std::span<const TileLoop> loops = (full ? full_band_ : last_band_).loops;
    for (const TileLoop& loop : loops.subspan(band == begin || !full ? 0 : 1)) {
      for (column = loop.first_column; column < loop.end_column; column += column_pitch) {
        const bool ends_the_row = column + column_pitch >= tiling_.extent[kColumnVariable];
        state.next_start = ends_the_row ? RowAndColumn{row + row_pitch, 0}
                                        : RowAndColumn{row, column + column_pitch};
        for (const TileOp& op : loop.ops) op.function(op, state);
      }
    }
  }
  return state.bad_index;
}

}  // namespace plait::internal
