// A kernel whose reads and writes run along different axes. A block reads a tile along one into
// shared memory, and computes and writes along the other.
#include <algorithm>

#include "plait/exec/codegen/expression.h"
#include "plait/exec/codegen/kernel_body.h"
#include "plait/exec/plan/ir/layout.h"

namespace plait::internal {
namespace {

using absl::StrCat;

constexpr int64_t kTile = kWarp;
constexpr int64_t kWarps = 8;
constexpr size_t kMaxTiles = 4;  // of doubles, these fit in the default 48 KB
constexpr int kOuter = 0;
constexpr int kAcross = 1;
constexpr int kAlong = 2;

// Opens the loop in which a warp runs along `lane_axis`, and the warps step along `warp_axis`.
void open_tile_loop(Lines& lines, const char* lane_axis, const char* warp_axis,
                    const TransposeSchedule& schedule) {
  lines.open("_Pragma(\"unroll\") for (int turn = 0; turn < ", kTile / kWarps, "; ++turn)");
  lines.add("const int d", lane_axis, " = threadIdx.x % ", kTile, ", d", warp_axis, " = turn * ",
            kWarps, " + threadIdx.x / ", kTile, ";");
  lines.add("const I x = x0 + dx, y = y0 + dy;");
  lines.add("if (x >= ", schedule.across, " || y >= ", schedule.along, ") continue;");
}

}  // namespace

KernelBody write_transpose_kernel(const Kernel& kernel, const TransposeSchedule& schedule) {
  const Shape extents = {kernel.rows / (schedule.across * schedule.along), schedule.across,
                         schedule.along};
  const Kernel tiled = with_variables(kernel, dense_layout(extents, {kOuter, kAlong, kAcross}), 0);
  const ExpressionWriter expressions(tiled, {"outer", "x", "y"},
                                     [](int id) { return StrCat("v", id); });

  Ints staged;
  for (int64_t id = 0; id < std::ssize(tiled.instructions) && staged.size() < kMaxTiles; ++id) {
    const Instruction& load = tiled.instructions[id];
    if (load.kind == Instruction::Kind::load && load.dependencies().empty() &&
        smallest_step(load.index, kAlong) == 1 && load.index.uses_variable(kAcross)) {
      staged.push_back(id);
    }
  }

  const int64_t x_tiles = ceil_div(schedule.across, kTile);
  const int64_t y_tiles = ceil_div(schedule.along, kTile);
  Lines lines;
  lines.add(index_types(kernel));
  lines.add("const I x0 = I(blockIdx.x % ", x_tiles, ") * ", kTile, ";");
  lines.add("const I y0 = I(blockIdx.x / ", x_tiles, " % ", y_tiles, ") * ", kTile, ";");
  lines.add("const I outer = blockIdx.x / ", x_tiles * y_tiles, ";");
  for (const int64_t id : staged) {
    // The odd width spreads a column over all banks.
    lines.add("__shared__ ", register_type(tiled.instructions[id].dtype), " tile", id, "[", kTile,
              "][", kTile + 1, "];");
  }
  open_tile_loop(lines, "y", "x", schedule);
  for (const int64_t id : staged) {
    lines.add("tile", id, "[dx][dy] = ", expressions.value(tiled.instructions[id]), ";");
  }
  lines.close();
  lines.add("__syncthreads();");
  open_tile_loop(lines, "x", "y", schedule);
  for (int64_t id = 0; id < std::ssize(tiled.instructions); ++id) {
    const Instruction& instruction = tiled.instructions[id];
    if (instruction.writes()) {
      lines.add(expressions.write(instruction));
      continue;
    }
    lines.add(
        "const ", register_type(instruction.dtype), " v", id, " = ",
        contains(staged, id) ? StrCat("tile", id, "[dx][dy]") : expressions.value(instruction),
        ";");
  }
  lines.close();
  return {lines.text(), extents[kOuter] * x_tiles * y_tiles, kTile * kWarps};
}

}  // namespace plait::internal
