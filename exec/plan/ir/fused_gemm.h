// A matmul of halves on Hopper, with the kernel that reads its result as an epilogue.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "plait/exec/plan/ir/kernel.h"
#include "plait/exec/plan/ir/library_call.h"
#include "plait/exec/plan/ir/options.h"

namespace plait::internal {

// A tile is two parts, one above the other. A part has fewer lines if that makes it divide what an
// epilogue sums.
inline constexpr int64_t kGemmPartLines = 64;
inline constexpr int64_t kLeastGemmPartLines = 48;
inline constexpr int64_t kGemmTileDepth = 64;
inline constexpr std::array<int64_t, 4> kGemmTileWidths = {256, 192, 128, 64};

// Means the same as `gemm` and then `epilogue`. A step's arguments are lhs, rhs, any bias, and then
// the epilogue's. The last of those is the matmul's result, which is left out unless it is kept.
struct FusedGemm {
  Gemm gemm;
  Kernel epilogue;          // If it reduces, each of its rows is one column of a part.
  int result_argument = 0;  // of the epilogue
  bool keeps_result = false;
  int64_t tile_width = 0;

  int first_epilogue_argument() const { return gemm.adds_bias ? 3 : 2; }
  bool reduces() const { return epilogue.columns > 1; }
  int64_t part_lines() const { return reduces() ? epilogue.columns : kGemmPartLines; }
  int64_t parts() const { return ceil_div(gemm.m, part_lines()); }
  int64_t tiles_down() const { return ceil_div(parts(), 2); }
  bool loads_result(const Instruction& one) const {
    return one.kind == Instruction::Kind::load && one.argument == result_argument;
  }
  // Equal for steps that differ only in their buffers and their `tile_width`.
  std::string key() const;
};

// Beside kLaneVariable, a placed epilogue's indices are in these. An element of the result is in
// row `outer`, which is also `part * part_lines() + line`, and in column `inner`.
inline constexpr int kTileOuter = 0;
inline constexpr int kTileInner = 1;
inline constexpr int kTileBatch = 3;
inline constexpr int kTilePart = 4;
inline constexpr int kTileLine = 5;

// The epilogue for the element in `column`, an index in kTileInner. The index of each load of the
// result becomes a line of the part. Empty if the epilogue needs more than a column of one part.
std::optional<Kernel> placed_epilogue(const FusedGemm& fused, const Index& column);

// Whether the kernel takes such sizes, and they are large enough for an epilogue to pay.
bool suits_fused_gemm(const Gemm& sizes, const PlanOptions& options);

// An estimate. `bytes` are all that the step touches.
double fused_seconds(const FusedGemm& fused, int64_t bytes, const Target& target);

}  // namespace plait::internal
