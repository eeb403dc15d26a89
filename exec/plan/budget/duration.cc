#include "plait/exec/plan/budget/duration.h"

#include <algorithm>
#include <numeric>

#include "plait/exec/plan/ir/cost.h"
#include "plait/exec/plan/ir/step_work.h"

namespace plait::internal {
namespace {

// The CPU has no data sheet here. These are the rates of a few cores, and only their ratios matter.
constexpr Target kTypicalCpu = {.memory_bytes = 30e9, .half_flops = 200e9, .float_flops = 200e9};
constexpr double kShareOfPeak = 0.7;

}  // namespace

std::vector<double> seconds_of_steps(const Routine& routine, const Target& target) {
  const Target& rates = target.is_gpu() ? target : kTypicalCpu;
  std::vector<double> seconds;
  for (const StepTime& work : untimed_steps(routine)) {
    const double flops = is_half(work.dtype) ? rates.half_flops : rates.float_flops;
    double own = kLaunchSeconds + std::max(memory_seconds(static_cast<int64_t>(work.bytes), rates),
                                           work.flops / (kShareOfPeak * flops));
    if (const auto* control = routine.steps[seconds.size()].as<Control>()) {
      const auto rounds = static_cast<double>(std::max<int64_t>(control->length, 1));
      for (const Routine& body : control->bodies) own += rounds * seconds_of(body, target);
    }
    seconds.push_back(own);
  }
  return seconds;
}

double seconds_of(const Routine& routine, const Target& target) {
  const std::vector<double> seconds = seconds_of_steps(routine, target);
  return std::accumulate(seconds.begin(), seconds.end(), 0.0);
}

}  // namespace plait::internal
