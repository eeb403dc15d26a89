#include "plait/exec/cuda/gemm_tuner.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <mutex>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "plait/exec/background.h"
#include "plait/exec/cuda/fallback_log.h"
#include "plait/exec/cuda/launcher.h"
#include "plait/exec/cuda/libraries/check.h"
#include "plait/exec/cuda/libraries/cublas/api.h"
#include "plait/exec/cuda/libraries/nvrtc/disk_cache.h"
#include "plait/exec/cuda/libraries/stopwatch.h"
#include "plait/exec/cuda/memory.h"
#include "plait/graph/core/error.h"
#include "plait/graph/core/interrupt.h"

namespace plait::internal::cuda {
namespace {

// A later candidate must win by this much, so that noise seldom changes the choice.
constexpr float kWinningRatio = 0.97f;
// Another width is tried only if its estimate is this close.
constexpr double kMaxEstimateRatio = 1.15;

std::string disk_key(const std::string& key, const Target& target) {
  return absl::StrCat("tile width\n", std::string(target.name), " ", target.multiprocessors, " ",
                      target.l2_bytes, " ", cublas_platform().cublas, "\n", key);
}

std::optional<int64_t> recall(const std::string& key, const Target& target) {
  const std::optional<DiskCache> cache = DiskCache::for_kernels();
  int64_t width = 0;
  if (cache && absl::SimpleAtoi(cache->load(disk_key(key, target)).value_or(""), &width) &&
      (width == 0 || std::ranges::count(kGemmTileWidths, width) > 0)) {
    return width;
  }
  return std::nullopt;
}

// The planner's, and the best of the others.
std::vector<int64_t> widths_to_try(FusedGemm fused, int64_t bytes, const Target& target) {
  std::vector<int64_t> widths = {fused.tile_width};
  double least = kMaxEstimateRatio * fused_seconds(fused, bytes, target);
  for (const int64_t width : kGemmTileWidths) {
    fused.tile_width = width;
    const double estimate = fused_seconds(fused, bytes, target);
    if (width == widths[0] || estimate >= least) continue;
    least = estimate;
    widths = {widths[0], width};
  }
  return widths;
}

}  // namespace

GemmTuner::GemmTuner(const Plan& plan, PlanOptions& options) : options_(options) {
  trials_.target = plan.target;
  // Ranks must round alike, too.
  if (options.deterministic || plan.collectives > 0) return;
  for_each_step(plan, [&](const Routine& routine, const Step& step) {
    const auto* fused = step.as<FusedGemm>();
    if (fused == nullptr) return;
    const std::string key = fused->key();
    if (options.tile_widths.contains(key)) return;
    const std::optional<int64_t> known = recall(key, plan.target);
    if (!known && !is_compiling_in_background() &&
        std::ranges::count(contests_, key, &Contest::key) == 0)
      add_contest(routine, step);
    if (known) choose(key, *known, fused->tile_width);
  });
}

void GemmTuner::choose(const std::string& key, int64_t width, int64_t planned) {
  options_.tile_widths[key] = width;
  changes_the_plan_ = changes_the_plan_ || width != planned;
}

void GemmTuner::add_contest(const Routine& routine, const Step& step) {
  const auto& fused = std::get<FusedGemm>(step.work);
  int64_t end = 0;
  const auto new_buffer = [&](DType dtype, int64_t elements) {
    trials_.buffers.push_back({.position = end, .dtype = dtype, .elements = elements});
    end += aligned_size(trials_.buffers.back().bytes());
    trials_.arena_bytes = std::max(trials_.arena_bytes, end);
    return static_cast<int>(trials_.buffers.size() - 1);
  };
  Step trial = step;
  for (Argument& argument : trial.arguments) {
    const PlannedBuffer& buffer = routine.buffers[argument.buffer];
    argument.buffer = new_buffer(buffer.dtype, buffer.elements);
  }
  const Gemm& gemm = fused.gemm;
  const Argument result = fused.keeps_result
                              ? trial.arguments.back()
                              : Argument{new_buffer(gemm.dtype, gemm.batch * gemm.m * gemm.n)};

  Contest& contest = contests_.emplace_back(fused.key(), to_string(gemm) + " " + step.label);
  const auto add = [&](int64_t width, std::span<const Step> steps) {
    contest.candidates.push_back({width, trials_.steps.size(), steps.size()});
    for (const Step& one : steps) {
      const size_t id = trials_.steps.size();
      trials_.steps.emplace_back(one).id = id;
    }
  };
  for (const int64_t width : widths_to_try(fused, bytes_touched(routine, step), trials_.target)) {
    std::get<FusedGemm>(trial.work).tile_width = width;
    add(width, {&trial, 1});
  }
  add(0, unfused(trial, result));
}

void GemmTuner::time(const Context& context, CompiledPlan& trials,
                     const CompileOptions& compile_options) {
  constexpr char kWhat[] = "timing matmuls";
  constexpr int kSmallNumbers = 0x3c;  // in each byte of any float
  DeviceMemory memory;
  const auto arena_bytes = static_cast<size_t>(trials_.arena_bytes);
  try {
    memory =
        allocate(context, arena_bytes + trials.workspace_bytes, kWhat, compile_options.allocator);
  } catch (const Error& error) {
    if (error.code() != absl::StatusCode::kResourceExhausted) throw;
    return;
  }
  // Two threads that time kernels at once spoil each other's numbers.
  static std::mutex timing;
  const std::lock_guard lock(timing);
  const std::optional<DiskCache> cache = DiskCache::for_kernels();
  for (const Contest& contest : contests_) {
    poll_interrupt();
    check(cudaMemsetAsync(memory.get(), kSmallNumbers, arena_bytes, cudaStreamPerThread), kWhat);
    check(cudaStreamSynchronize(cudaStreamPerThread), kWhat);
    float least = std::numeric_limits<float>::infinity();
    int64_t best = 0;
    std::string times;
    for (const auto& [width, first, count] : contest.candidates) {
      const std::span<const Step> steps(&trials_.steps[first], count);
      const auto is_refused = [&](const Step& step) {
        return !is_generated(step) && !std::holds_alternative<PreparedCall>(trials.code[step.id]);
      };
      if (std::ranges::any_of(steps, is_refused)) continue;
      const float time = time_on_device([&](cudaStream_t stream) {
        Launcher launcher(trials, static_cast<std::byte*>(memory.get()) + arena_bytes, nullptr,
                          stream);
        for (const Step& step : steps) run_step(trials_, step, {.arena = memory.get()}, launcher);
      });
      absl::StrAppend(&times, times.empty() ? " " : ", ", std::lround(1e3 * time), " us ",
                      width == 0 ? "so" : absl::StrCat("in tiles of width ", width));
      if (time >= kWinningRatio * least) continue;
      least = time;
      best = width;
    }
    if (best == 0)
      log_fallback(absl::StrCat("an epilogue has a kernel of its own: ", contest.description,
                                " takes", times));
    choose(contest.key, best, contest.candidates[0].width);
    if (cache) cache->store(disk_key(contest.key, trials_.target), absl::StrCat(best));
  }
}

}  // namespace plait::internal::cuda
