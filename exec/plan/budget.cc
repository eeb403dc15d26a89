#include "plait/exec/plan/budget.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "plait/exec/plan/budget/duration.h"
#include "plait/exec/plan/budget/passes.h"
#include "plait/graph/core/fail.h"
#include "plait/rewrite/chunking/chunking.h"

namespace plait::internal {
namespace {

// As multiples of the usual plan's time. Below the first, nothing else is tried. Above the second,
// chunks are so small that larger ones with recomputation may be faster.
constexpr double kAsFast = 1.02;
constexpr double kSlow = 1.3;
constexpr int kMaxChunkTrials = 4;

int64_t peak_of(const Plan& plan) { return memory_of(plan, plan, plan.donors).peak(); }

// What the search remembers of a plan.
struct Trial {
  int64_t peak = 0;
  int64_t body_bytes = 0;  // the largest arena of a loop or a branch
  double seconds = 0;
};

Trial trial_of(const Plan& plan) {
  Trial trial = {.peak = peak_of(plan), .seconds = seconds_of(plan, plan.target)};
  for (const Step& step : plan.steps) {
    if (const auto* control = step.as<Control>()) {
      for (const Routine& body : control->bodies)
        trial.body_bytes = std::max(trial.body_bytes, body.arena_bytes);
    }
  }
  return trial;
}

// Chunks of at most `most` examples. Examples that are left over get code of their own, so a
// divisor is worth a few more chunks.
int64_t even_chunk_size(int64_t batch, int64_t most) {
  const int64_t fewest = ceil_div(batch, most);
  for (int64_t count = fewest; count <= std::min(fewest + fewest / 2, kMaxChunks); ++count) {
    if (batch % count == 0) return batch / count;
  }
  return ceil_div(batch, fewest);
}

class Search {
 public:
  Search(const Graph& graph, const PlanOptions& options, Plan usual)
      : graph_(graph),
        options_(options),
        budget_(options.memory_budget),
        usual_(trial_of(usual)),
        fixed_bytes_(usual_.peak - usual.arena_bytes),
        best_(std::move(usual)),
        best_trial_(usual_) {}

  std::pair<Plan, std::optional<Savings>> run() && {
    const Trial recomputed = attempt({.peak_bytes = budget_});
    if (!is_within(kAsFast)) {
      const std::optional<int64_t> batch = find_batch();
      if (batch) try_chunks(*batch);
      if (!is_within(kSlow)) recompute_in_bodies(std::nullopt, recomputed);
      if (batch && !fits(best_trial_)) try_smallest_chunks(*batch);
    }
    return {std::move(best_), best_savings_};
  }

 private:
  bool fits(const Trial& trial) const { return trial.peak <= budget_; }
  bool is_within(double slowdown) const {
    return fits(best_trial_) && best_trial_.seconds <= slowdown * usual_.seconds;
  }

  Trial attempt(const Savings& savings) {
    options_.savings = savings;
    Plan plan = make_plan(graph_, options_);
    const Trial trial = trial_of(plan);
    if (fits(best_trial_) ? fits(trial) && trial.seconds < best_trial_.seconds
                          : trial.peak < best_trial_.peak) {
      best_ = std::move(plan);
      best_trial_ = trial;
      best_savings_ = savings;
    }
    return trial;
  }

  std::optional<int64_t> find_batch() {
    if (!options_.optimizations.chunking) return std::nullopt;
    options_.savings = Savings();
    return find_batch_size(draft_before(kChunking, graph_, options_).graph);
  }

  // Memory is about linear in the chunk's size, so the two nearest plans say which size fits.
  void try_chunks(int64_t batch) {
    const int64_t smallest = ceil_div(batch, kMaxChunks);
    std::pair<int64_t, int64_t> low = {0, fixed_bytes_};  // a size and its peak
    std::pair<int64_t, int64_t> high = {batch, usual_.peak};
    std::optional<std::pair<int64_t, Trial>> fitting;
    if (budget_ <= fixed_bytes_) return;
    for (int trials = 0; trials < kMaxChunkTrials && high.first > smallest; ++trials) {
      const double share = static_cast<double>(budget_ - low.second) /
                           static_cast<double>(std::max<int64_t>(high.second - low.second, 1));
      const int64_t guess =
          low.first + static_cast<int64_t>(share * static_cast<double>(high.first - low.first));
      const int64_t size = even_chunk_size(batch, std::clamp(guess, smallest, high.first - 1));
      if (size <= low.first) break;
      const Trial trial = attempt({.chunk_size = size});
      if (fits(trial)) {
        low = {size, trial.peak};
        fitting = {size, trial};
        if (is_within(kAsFast)) return;
        continue;
      }
      // What the loop needs besides its body does not shrink with the chunks.
      if (!fitting) low.second = std::max(low.second, trial.peak - trial.body_bytes);
      if (low.second >= budget_) break;
      high = {size, trial.peak};
    }
    if (!fitting || is_within(kSlow) || !options_.optimizations.rematerialization) return;
    const auto& [size, trial] = *fitting;
    if (3 * size >= batch) return;
    attempt({.chunk_size = even_chunk_size(batch, 3 * size),
             .peak_bytes = budget_,
             .body_bytes = trial.body_bytes + budget_ - trial.peak});
  }

  // `without` is the same plan with its bodies as they come.
  void recompute_in_bodies(std::optional<int64_t> chunk_size, const Trial& without) {
    if (fits(without) || without.body_bytes == 0 || !options_.optimizations.rematerialization)
      return;
    const int64_t room = without.body_bytes + budget_ - without.peak;
    if (room <= 0 || !fits(attempt({chunk_size, budget_, room}))) attempt({chunk_size, budget_, 0});
  }

  // These plans are tried for any budget that nothing else meets. Two examples may need less than
  // one, whose gradient is made in full, and more than two where each chunk leaves something.
  void try_smallest_chunks(int64_t batch) {
    const auto improves = [&](int64_t size) {
      const int64_t before = best_trial_.peak;
      if (size < batch && !fits(best_trial_))
        recompute_in_bodies(size, attempt({.chunk_size = size, .peak_bytes = budget_}));
      return best_trial_.peak < before;
    };
    const int64_t smallest = ceil_div(batch, kMaxChunks);
    improves(2 * smallest);
    if (improves(smallest)) return;
    for (int64_t size = 4 * smallest; improves(size);) size *= 2;
  }

  const Graph& graph_;
  PlanOptions options_;
  int64_t budget_;
  Trial usual_;
  int64_t fixed_bytes_;  // beside the arena
  // The fastest plan that fits, or else the smallest.
  Plan best_;
  Trial best_trial_;
  std::optional<Savings> best_savings_;
};

}  // namespace

Plan plan_for_budget(const Graph& graph, PlanOptions& options) {
  Plan plan = make_plan(graph, options);
  if (fits_budget(plan, options)) return plan;
  if (options.savings) {
    options.savings.reset();
    return plan_for_budget(graph, options);
  }
  auto [best, savings] = Search(graph, options, std::move(plan)).run();
  options.savings = savings;
  return std::move(best);
}

bool fits_budget(const Plan& plan, const PlanOptions& options) {
  return options.memory_budget == 0 || peak_of(plan) <= options.memory_budget;
}

void check_budget(const Plan& plan, const PlanOptions& options) {
  if (fits_budget(plan, options)) return;
  const PlannedMemory memory = memory_of(plan, plan, plan.donors);
  fail_with(absl::StatusCode::kResourceExhausted, "compile: the memory budget is ",
            options.memory_budget, " bytes, but the program needs at least ", memory.peak(),
            " bytes.\nThat is ", memory.inputs, " for inputs, ", memory.outputs, " for outputs, ",
            memory.constants, " for constants and ", memory.arena, " for intermediate values.");
}

Plan plan_within_budget(const Graph& graph, PlanOptions& options) {
  Plan plan = plan_for_budget(graph, options);
  check_budget(plan, options);
  return plan;
}

}  // namespace plait::internal
