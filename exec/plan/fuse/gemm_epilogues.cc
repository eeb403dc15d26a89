// Joins a matmul and a kernel soon after it that reads its result.
#include <algorithm>
#include <span>

#include "plait/exec/plan/fuse/passes.h"
#include "plait/exec/plan/ir/cost.h"
#include "plait/exec/plan/ir/layout.h"

namespace plait::internal {
namespace {

using Kind = Instruction::Kind;

// In steps. One of the two moves this far at most, so that no value waits in memory much longer.
constexpr size_t kReach = 8;
// The copy engine reads lines that start at multiples of 16 bytes.
constexpr int64_t kAlignment = 8;

bool is_aligned(const Argument& factor, const MatrixStrides& strides) {
  return factor.offset % kAlignment == 0 && strides.batch % kAlignment == 0 &&
         std::max(strides.row, strides.column) % kAlignment == 0;
}

bool can_pass(const Step& step, std::span<const Step> others) {
  return std::ranges::none_of(others, [&](const Step& other) {
    return std::ranges::any_of(step.arguments, [&](const Argument& a) {
      return std::ranges::any_of(other.arguments, [&](const Argument& b) {
        return a.buffer == b.buffer && (a.is_written || b.is_written);
      });
    });
  });
}

// It passes over its columns once, cannot fail, and its accesses run along the result's rows.
bool suits_an_epilogue(const FusedGemm& fused) {
  const Kernel& kernel = fused.epilogue;
  const int64_t height = fused.part_lines();
  const bool starts_tiles_aligned = fused.gemm.lhs.column == 1 || height % kAlignment == 0;
  const auto is_indexed = [](const Instruction& one) {
    return one.kind == Kind::accumulate || one.kind == Kind::check_index ||
           one.kind == Kind::store_sum || one.index.uses_computed();
  };
  if (kernel.matmul || height < kLeastGemmPartLines || height > kGemmPartLines ||
      !starts_tiles_aligned || std::ranges::any_of(kernel.instructions, is_indexed)) {
    return false;
  }
  const std::vector<Phase> phases = split_into_phases(kernel).phases;
  const std::optional<Kernel> placed =
      placed_epilogue(fused, Index::variable(kTileInner, fused.gemm.n));
  return placed && phases.size() <= 2 && (phases.size() < 2 || phases[1].each_column.empty()) &&
         std::ranges::all_of(placed->instructions, [](const Instruction& one) {
           return (one.kind != Kind::load && !one.writes()) ||
                  smallest_step(one.index, kTileInner) <= 1;
         });
}

class EpilogueFuser {
 public:
  explicit EpilogueFuser(Draft& draft)
      : options_(draft.options), routine_(draft.routine), uses_(routine_.buffers.size()) {
    for (const Step& step : routine_.steps) {
      for (const Argument& argument : step.arguments) ++uses_[argument.buffer];
    }
  }

  void run() {
    std::vector<Step>& steps = routine_.steps;
    for (size_t first = 0; first < steps.size(); ++first) {
      if (!takes_an_epilogue(steps[first])) continue;
      for (size_t second = first + 1; second < std::min(steps.size(), first + kReach); ++second) {
        const std::span<const Step> between(&steps[first + 1], second - first - 1);
        const bool moves_up = can_pass(steps[second], between);
        if (!moves_up && !can_pass(steps[first], between)) continue;
        std::optional<Step> both = joined(steps[first], steps[second]);
        if (!both) continue;
        // Timing has spoken for the library, and another reader would have to be timed too.
        if (both->as<FusedGemm>()->tile_width == 0) break;
        steps[moves_up ? first : second] = *std::move(both);
        steps[moves_up ? second : first] = {};  // an empty kernel
        break;
      }
    }
    std::erase_if(steps, [](const Step& step) {
      return step.as<Kernel>() != nullptr && step.arguments.empty();
    });
  }

 private:
  bool takes_an_epilogue(const Step& step) const {
    const auto* gemm = step.as<Gemm>();
    return gemm != nullptr && suits_fused_gemm(*gemm, options_) &&
           is_aligned(step.arguments[0], gemm->lhs) && is_aligned(step.arguments[1], gemm->rhs);
  }

  // Only a kernel of its own can write over a donor.
  bool replaces_a_donor(const Argument& argument) const {
    return argument.is_written && has_a_donor(routine_.buffers[argument.buffer], options_.donors);
  }

  std::optional<Step> joined(const Step& matmul, const Step& reader) const {
    const Argument& result = matmul.arguments[2];
    const auto read = std::ranges::find(reader.arguments, result.buffer, &Argument::buffer);
    if (reader.as<Kernel>() == nullptr || read == reader.arguments.end() || read->is_written ||
        std::ranges::any_of(reader.arguments,
                            [&](const Argument& one) { return replaces_a_donor(one); })) {
      return std::nullopt;
    }
    const auto was = static_cast<int>(read - reader.arguments.begin());
    FusedGemm fused{
        .gemm = *matmul.as<Gemm>(),
        .epilogue = *reader.as<Kernel>(),
        .result_argument = static_cast<int>(reader.arguments.size() - 1),
        .keeps_result = uses_[result.buffer] > 2 ||
                        routine_.buffers[result.buffer].kind != PlannedBuffer::Kind::arena};
    for (Instruction& one : fused.epilogue.instructions) {
      if ((one.kind != Kind::load && !one.writes()) || one.argument < was) continue;
      one.argument = one.argument == was ? fused.result_argument : one.argument - 1;
    }
    if (!suits_an_epilogue(fused)) return std::nullopt;

    Step step{.arguments = matmul.arguments,
              .label = matmul.label + ", then " + reader.label,
              .location = matmul.location,
              .lines = matmul.lines};
    step.lines.insert(reader.lines.begin(), reader.lines.end());
    step.arguments.erase(step.arguments.begin() + 2);
    std::ranges::copy_if(reader.arguments, std::back_inserter(step.arguments),
                         [&](const Argument& one) { return one.buffer != result.buffer; });
    if (fused.keeps_result) step.arguments.push_back(result);
    step.work = fused;
    const auto timed = options_.tile_widths.find(fused.key());
    fused.tile_width = timed != options_.tile_widths.end()
                           ? timed->second
                           : estimate_width(fused, bytes_touched(routine_, step), reader);
    step.work = std::move(fused);
    return step;
  }

  // 0 if the two steps are faster apart.
  int64_t estimate_width(FusedGemm fused, int64_t bytes, const Step& reader) const {
    const Target& target = options_.target;
    // The library's estimate leaves out its waves, and timing has the last word.
    constexpr double kDoubt = 1.2;
    double least = kDoubt * library_seconds(fused.gemm, target) +
                   pass_seconds(bytes_touched(routine_, reader), target);
    int64_t best = 0;
    for (const int64_t width : kGemmTileWidths) {
      fused.tile_width = width;
      const double time = fused_seconds(fused, bytes, target);
      if (time >= least) continue;
      least = time;
      best = width;
    }
    return best;
  }

  const PlanOptions& options_;
  Routine& routine_;
  std::vector<int> uses_;  // by buffer
};

}  // namespace

void fuse_gemm_epilogues(Draft& draft) { EpilogueFuser(draft).run(); }

}  // namespace plait::internal
