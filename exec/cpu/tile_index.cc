#include "plait/exec/cpu/tile_index.h"

#include <algorithm>
#include <limits>
#include <set>
#include <tuple>

namespace plait::internal {
namespace {

// A few registers of this many lanes fit in the first-level cache.
constexpr int64_t kMaxLanes = 1536;
// A tile of adjacent rows leaves room for several columns, and other rows for other threads.
constexpr int64_t kMaxAdjacentRows = 256;
// In units of one instruction on one lane.
constexpr double kInstructionOverhead = 100;
constexpr double kIrregularDigitCost = 10;

// Whether digit(start + lane) = digit(start) + digit(lane) when `start` is a multiple of `pitch`.
bool lines_up(int64_t divisor, int64_t extent, bool wraps, int64_t pitch) {
  if (divisor % pitch == 0) return true;
  if (pitch % divisor != 0) return false;
  const int64_t values = pitch / divisor;
  return !wraps || extent % values == 0 || values % extent == 0;
}

// `other_lanes` is the tile's size along the other variable, as far as that is known.
int64_t choose_pitch(const Kernel& kernel, int variable, int64_t most, int64_t other_lanes) {
  const int64_t extent = variable == kRowVariable ? kernel.rows : kernel.columns;
  if (extent <= most) return std::max<int64_t>(extent, 1);
  std::set<std::tuple<int64_t, int64_t, bool>> digits;
  for (const Instruction& instruction : kernel.instructions) {
    instruction.index.for_each_leaf([&](const Digit& digit) {
      if (digit.base != Digit::Base::variable || digit.id != variable) return;
      digits.emplace(digit.divisor, digit.extent, digit.wraps());
    });
  }
  const double overhead = kInstructionOverhead * static_cast<double>(kernel.instructions.size());
  int64_t best = 1;
  double best_cost = std::numeric_limits<double>::infinity();
  for (int64_t pitch = most; pitch >= 1; --pitch) {
    double cost = overhead / static_cast<double>(pitch * other_lanes);
    if (cost >= best_cost) break;
    for (const auto& [divisor, digit_extent, wraps] : digits) {
      if (!lines_up(divisor, digit_extent, wraps, pitch)) cost += kIrregularDigitCost;
    }
    if (cost < best_cost) std::tie(best, best_cost) = std::pair(pitch, cost);
  }
  return best;
}

int64_t value_at(const std::vector<Term>& terms, const RowAndColumn& point) {
  int64_t total = 0;
  for (const auto& [digit, coefficient] : terms) {
    int64_t value = digit.base == Digit::Base::variable
                        ? point[digit.id]
                        : digit.inner->constant() + value_at(digit.inner->terms(), point);
    if (digit.divisor != 1) value /= digit.divisor;
    if (value >= digit.extent) value %= digit.extent;
    total += coefficient * value;
  }
  return total;
}

// How a digit varies. One that varies in both ways is the sum of the two unless it is irregular.
struct Variation {
  bool by_tile = false;
  bool by_lane = false;
  bool irregular = false;
};

Variation variation_of(const Digit& digit, const Tiling& tiling) {
  if (digit.base == Digit::Base::computed) return {.irregular = true};
  if (digit.base == Digit::Base::variable) {
    const int64_t pitch = tiling.pitch[digit.id];
    if (pitch >= tiling.extent[digit.id]) return {.by_lane = true};
    if (!lines_up(digit.divisor, digit.extent, digit.wraps(), pitch)) return {.irregular = true};
    if (digit.divisor % pitch == 0) return {.by_tile = true};
    return {.by_tile = pitch / digit.divisor % digit.extent != 0, .by_lane = true};
  }
  Variation all;
  for (const Term& term : digit.inner->terms()) {
    const Variation one = variation_of(term.digit, tiling);
    all = {all.by_tile || one.by_tile, all.by_lane || one.by_lane, all.irregular || one.irregular};
  }
  return {all.by_tile, !all.by_tile, all.irregular || (all.by_tile && all.by_lane)};
}

void find_runs(TileIndex& index) {
  const std::vector<int64_t>& offsets = index.offsets;
  const int64_t lanes = std::ssize(offsets);
  index.step = lanes > 1 ? offsets[1] - offsets[0] : 0;
  const auto continues = [&](int64_t i) { return offsets[i] - offsets[i - 1] == index.step; };
  int64_t run = 1;
  while (run < lanes && continues(run)) ++run;
  if (lanes % run != 0) return;
  for (int64_t i = run; i < lanes; ++i) {
    if (!continues(i) && i % run != 0) return;
  }
  index.run = run;
}

}  // namespace

Tiling choose_tiling(const Kernel& kernel) {
  Tiling tiling = {{kernel.rows, kernel.columns}, {1, 1}, kRowVariable};
  auto& [rows, columns] = tiling.pitch;
  if (kernel.columns <= 1) {
    rows = choose_pitch(kernel, kRowVariable, kMaxLanes, 1);
  } else if (kernel.rows_are_adjacent && kernel.rows > 1) {
    const int64_t most = std::max(kMaxAdjacentRows, kMaxLanes / kernel.columns);
    rows = choose_pitch(kernel, kRowVariable, most, kMaxLanes / most);
    columns = choose_pitch(kernel, kColumnVariable, kMaxLanes / rows, rows);
  } else {
    tiling.fastest = kColumnVariable;
    columns = choose_pitch(kernel, kColumnVariable, kMaxLanes, 1);
    rows = choose_pitch(kernel, kRowVariable, kMaxLanes / columns, columns);
  }
  return tiling;
}

int64_t TileIndex::base(const RowAndColumn& start) const { return value_at(base_terms, start); }

SeparatedIndex separate(const Index& index, const Tiling& tiling, const TileShape& shape) {
  SeparatedIndex result;
  TileIndex& regular = result.regular;
  std::vector<Term> lane_terms;
  for (const Term& term : index.terms()) {
    const Variation variation = variation_of(term.digit, tiling);
    if (variation.irregular) {
      result.irregular.push_back(term);
      continue;
    }
    if (variation.by_tile) regular.base_terms.push_back(term);
    if (variation.by_lane) lane_terms.push_back(term);
  }
  regular.offsets.reserve(shape.lanes());
  RowAndColumn lane = {0, 0};
  int64_t& line = lane[1 - shape.fastest];
  int64_t& position = lane[shape.fastest];
  for (line = 0; line < shape.lines(); ++line) {
    for (position = 0; position < shape.line_length(); ++position) {
      regular.offsets.push_back(index.constant() + value_at(lane_terms, lane));
    }
  }
  regular.least_offset = std::ranges::min(regular.offsets);
  regular.greatest_offset = std::ranges::max(regular.offsets);
  find_runs(regular);
  return result;
}

}  // namespace plait::internal
