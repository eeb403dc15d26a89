#include "plait/exec/plan/ir/fused_gemm.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "plait/exec/plan/ir/cost.h"
#include "plait/exec/plan/ir/layout.h"

namespace plait::internal {
namespace {

bool uses_only(const Index& index, int variable) {
  bool only = true;
  index.for_each_leaf([&](const Digit& leaf) { only = only && leaf.id == variable; });
  return only;
}

}  // namespace

std::string FusedGemm::key() const {
  std::string text =
      absl::StrCat(to_string(gemm),
                   bracketed(Ints{gemm.lhs.batch, gemm.lhs.row, gemm.lhs.column, gemm.rhs.batch,
                                  gemm.rhs.row, gemm.rhs.column, epilogue.columns}),
                   keeps_result ? " kept" : "");
  for (const Instruction& one : epilogue.instructions) {
    absl::StrAppend(&text, "; ", static_cast<int>(one.kind), " ", to_string(one.dtype), " ",
                    info(one.op).name, " ", absl::StrJoin(one.dependencies(), ","), " p",
                    one.argument, " ", to_string(one.index));
  }
  return text;
}

std::optional<Kernel> placed_epilogue(const FusedGemm& fused, const Index& column) {
  const Gemm& gemm = fused.gemm;
  Kernel kernel = fused.epilogue;
  const auto whole = std::ranges::find_if(kernel.instructions, [&](const Instruction& one) {
    return fused.loads_result(one) && is_dense(one.index, {kernel.rows, kernel.columns});
  });
  const int64_t height = fused.part_lines();
  if (whole == kernel.instructions.end() ||
      kernel.rows * kernel.columns != gemm.batch * gemm.m * gemm.n ||
      (fused.reduces() && gemm.m % height != 0)) {
    return std::nullopt;
  }
  const Index line = Index::variable(kTileLine, height);
  const Index outer = fused.reduces() ? Index::variable(kTilePart, fused.parts()) * height + line
                                      : Index::variable(kTileOuter, gemm.m);
  const Index position =
      (Index::variable(kTileBatch, gemm.batch) * gemm.m + outer) * gemm.n + column;
  const Indices variables = invert(whole->index, 2, position);
  if (variables[kRowVariable].uses_variable(kTileLine) ||
      !uses_only(variables[kColumnVariable], kTileLine)) {
    return std::nullopt;
  }
  const Index own_element = whole->index;
  for (Instruction& one : kernel.instructions) {
    const bool is_own = one.index == own_element;
    one.index = one.index.substitute(variables);
    if (!fused.loads_result(one)) continue;
    const Index offset = is_own ? line * gemm.n : one.index - position + line * gemm.n;
    if (one.guard != kNoGuard || (!is_own && !fused.reduces()) || !uses_only(offset, kTileLine) ||
        offset.alignment() % gemm.n != 0 || offset.min() < 0 || offset.max() >= height * gemm.n) {
      return std::nullopt;
    }
    one.index = offset / gemm.n;
  }
  return kernel;
}

bool suits_fused_gemm(const Gemm& sizes, const PlanOptions& options) {
  constexpr int64_t kMaxSide = int64_t{1} << 30;  // of 32-bit coordinates
  const Target& target = options.target;
  const int64_t tiles = sizes.batch * ceil_div(sizes.m, kLeastGemmPartLines) *
                        ceil_div(sizes.n, kGemmTileWidths.back());
  // Each such kernel takes a while to compile and to time, so it must save more than its launch.
  const int64_t result_bytes = sizes.batch * sizes.m * sizes.n * size_of(sizes.dtype);
  return target.architecture == 90 && options.fuse && options.optimizations.gemm_epilogues &&
         is_half(sizes.dtype) && sizes.result_dtype == sizes.dtype && sizes.n % 8 == 0 &&
         sizes.k % 8 == 0 && std::max({sizes.m, sizes.n, sizes.k, tiles}) < kMaxSide &&
         memory_seconds(2 * result_bytes, target) > kLaunchSeconds;
}

double fused_seconds(const FusedGemm& fused, int64_t bytes, const Target& target) {
  const int64_t width = fused.tile_width;
  const auto count = [&](Instruction::Kind kind) {
    return std::ranges::count_if(fused.epilogue.instructions, [&](const Instruction& one) {
      return one.kind == kind && !fused.loads_result(one);
    });
  };
  // What the sums of a wide tile leave of the registers holds only a few values.
  const int64_t values = count(Instruction::Kind::load) + count(Instruction::Kind::reduce);
  if (values > (width == 256 ? 4 : 6) && width > 128) return std::numeric_limits<double>::max();

  Gemm padded = fused.gemm;
  padded.m = fused.tiles_down() * 2 * kGemmPartLines;
  padded.n = ceil_div(padded.n, width) * width;
  padded.k = ceil_div(padded.k, kGemmTileDepth) * kGemmTileDepth;
  const int64_t tiles = padded.batch * fused.tiles_down() * (padded.n / width);
  // A narrow tile fetches more for each product.
  const double of_peak = width == 256 ? 0.78 : width == 192 ? 0.66 : width == 128 ? 0.5 : 0.28;
  const double arithmetic =
      arithmetic_seconds(padded, of_peak * occupancy(tiles, target.multiprocessors), target);
  const double memory = memory_seconds(bytes, target);
  // They overlap in all waves but one.
  const auto waves = static_cast<double>(ceil_div(tiles, target.multiprocessors));
  return kLaunchSeconds + std::max(arithmetic, memory) + std::min(arithmetic, memory) / (waves + 1);
}

}  // namespace plait::internal
