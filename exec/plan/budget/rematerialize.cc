// Runs steps again where their results are needed, in place of keeping those. After fusion, sizes
// and costs are known, and a repeat gives the same bits.
#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "plait/exec/plan/budget/duration.h"
#include "plait/exec/plan/budget/eviction.h"
#include "plait/exec/plan/budget/passes.h"
#include "plait/exec/plan/memory/passes.h"

namespace plait::internal {
namespace {

constexpr int kMaxTriesInVain = 5;

// How much the next try may hold. The series does not depend on the budget, so the smallest plan
// that it leads to is found again with that plan's size as the budget. It falls faster once little
// is left, and where each try takes long.
int64_t shrunk(int64_t held, int64_t at_first, size_t steps) {
  constexpr size_t kLongRoutine = 2048;
  double factor = 0.93;
  if (held < at_first / 4) factor *= factor;
  if (steps > kLongRoutine) factor *= factor * factor;
  return static_cast<int64_t>(factor * static_cast<double>(held));
}

// A backward call may add in an order that varies, and a user's code may do anything.
bool gives_the_same_again(const Step& step) {
  if (const auto* call = step.as<Attention>()) return !call->backward;
  if (const auto* call = step.as<Convolution>()) return call->computes == ConvolutionResult::output;
  return is_generated(step) || step.as<Gemm>() != nullptr;
}

std::vector<Job> jobs_of(const Draft& draft) {
  const Routine& routine = draft.routine;
  std::vector<int> first_write(routine.buffers.size(), kNeverUsed);
  std::vector<int> last_write = first_write;
  for (int time = 0; time < std::ssize(routine.steps); ++time) {
    for (const Argument& argument : routine.steps[time].arguments) {
      if (!argument.is_written) continue;
      if (first_write[argument.buffer] == kNeverUsed) first_write[argument.buffer] = time;
      last_write[argument.buffer] = time;
    }
  }
  std::vector<Job> jobs;
  for (const double seconds : seconds_of_steps(routine, draft.options.target)) {
    const auto time = static_cast<int>(jobs.size());
    const Step& step = routine.steps[time];
    // No donor may change before the last check.
    bool can_repeat =
        gives_the_same_again(step) && (draft.options.donors.empty() || !may_fail(step));
    std::set<int> reads;
    std::set<int> writes;
    for (const auto& [id, offset, is_written] : step.arguments) {
      can_repeat = can_repeat && (is_written ? first_write[id] == time : last_write[id] < time);
      if (routine.buffers[id].kind != PlannedBuffer::Kind::arena || first_write[id] == kNeverUsed)
        continue;
      if (first_write[id] < time) reads.insert(id);
      if (is_written) writes.insert(id);
    }
    jobs.push_back(
        {{reads.begin(), reads.end()}, {writes.begin(), writes.end()}, seconds, can_repeat});
  }
  return jobs;
}

Routine in_order(const Routine& routine, const std::vector<JobRun>& order) {
  Routine result = {routine.inputs, routine.outputs, routine.buffers};
  std::vector<int> latest(routine.buffers.size());
  std::iota(latest.begin(), latest.end(), 0);
  for (const JobRun& run : order) {
    Step& step = result.steps.emplace_back(routine.steps[run.job]);
    step.is_repeat = run.is_repeat;
    if (run.is_repeat) step.why_separate = "it runs again, to keep within the memory budget";
    for (Argument& argument : step.arguments) {
      const int id = argument.buffer;
      if (!run.is_repeat || !argument.is_written) {
        argument.buffer = latest[id];
        continue;
      }
      argument.buffer = static_cast<int>(result.buffers.size());
      result.buffers.push_back(
          {.dtype = routine.buffers[id].dtype, .elements = routine.buffers[id].elements});
      if (std::ranges::count(run.restores, id) > 0) latest[id] = argument.buffer;
    }
  }
  return result;
}

int64_t final_arena_bytes(const Draft& draft, Routine routine) {
  Draft trial = {.options = draft.options,
                 .is_body = draft.is_body,
                 .form = draft.form,
                 .routine = std::move(routine)};
  trial.options.verify = false;
  return draft.run_after(kRematerialization, std::move(trial)).routine.arena_bytes;
}

std::optional<int64_t> arena_limit(const Draft& draft) {
  const Savings& savings = draft.options.savings.value();
  if (draft.is_body) return savings.body_bytes;
  if (!savings.peak_bytes) return std::nullopt;
  return *savings.peak_bytes - memory_of(draft.routine, draft.tables, draft.options.donors).peak();
}

}  // namespace

void rematerialize(Draft& draft) {
  const std::optional<int64_t> limit = arena_limit(draft);
  if (!limit) return;
  const Routine original = draft.routine;
  const std::vector<Job> jobs = jobs_of(draft);
  std::vector<int64_t> bytes;
  for (const PlannedBuffer& buffer : original.buffers)
    bytes.push_back(aligned_size(buffer.bytes()));

  int64_t least = final_arena_bytes(draft, original);
  const int64_t at_first = arena_bytes_needed(original);
  int64_t held = at_first;
  for (int in_vain = 0; least > *limit && in_vain < kMaxTriesInVain;) {
    held = shrunk(held, at_first, jobs.size());
    const std::optional<std::vector<JobRun>> order = order_within(held, jobs, bytes);
    // While it holds more than the best plan has, later passes had saved that much already.
    if (held <= least) ++in_vain;
    if (!order) ++in_vain;  // With less memory it would hardly be faster.
    if (!order || order->size() == jobs.size()) continue;
    Routine candidate = in_order(original, *order);
    const int64_t size = final_arena_bytes(draft, candidate);
    if (size >= least) continue;
    least = size;
    draft.routine = std::move(candidate);
    in_vain = 0;
  }
}

}  // namespace plait::internal
