#include "plait/tools/benchmark/measure.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <optional>
#include <vector>

#include "absl/strings/str_format.h"
#include "plait/exec/report.h"
#include "plait/graph/core/fail.h"
#include "plait/tools/benchmark/cost.h"
#include "plait/tools/benchmark/inputs.h"

#ifdef PLAIT_BENCHMARK_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

namespace plait::benchmark {
namespace {

using internal::throw_if_error;
using internal::value_or_throw;
using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Each result is dropped before the next call.
double seconds_per_call(const Program& program, const std::vector<Array>& inputs, int calls) {
  const Clock::time_point start = Clock::now();
  for (int i = 0; i < calls; ++i) throw_if_error(program.run(inputs).status());
  throw_if_error(synchronize(program.device()));
  return seconds_since(start) / calls;
}

// A program that has run once.
struct Started {
  std::vector<Array> inputs;
  Program program;
  double capture_seconds = 0;
  double first_seconds = 0;
};

Started start(const Trial& trial) {
  const Clock::time_point before_capture = Clock::now();
  const Graph graph = trial.capture();
  const double capture_seconds = seconds_since(before_capture);
  const std::vector<Array> inputs = make_inputs(graph, trial.options.device, trial.data);
  const Clock::time_point before_compile = Clock::now();
  const Program program = value_or_throw(compile(graph, trial.options));
  seconds_per_call(program, inputs, 1);
  return {inputs, program, capture_seconds, capture_seconds + seconds_since(before_compile)};
}

// The median of seven batches of back-to-back calls, as in peer.py.
double steady_seconds(const Started& started, double batch_seconds) {
  const auto time = [&](int calls) {
    return seconds_per_call(started.program, started.inputs, calls);
  };
  time(3);
  const int calls = static_cast<int>(std::clamp(batch_seconds / time(3), 1.0, 2000.0));
  std::array<double, 7> batches = {};
  for (double& seconds : batches) seconds = time(calls);
  std::ranges::sort(batches);
  return batches[batches.size() / 2];
}

int64_t free_gpu_bytes() {
  size_t free = 0;
#ifdef PLAIT_BENCHMARK_HAS_CUDA
  size_t total = 0;
  if (cudaMemGetInfo(&free, &total) != cudaSuccess) internal::fail("cannot read the free memory.");
#endif
  return static_cast<int64_t>(free);
}

// On CUDA, what the driver gets back when the program and its inputs go. That includes workspaces
// and outputs, and leaves out the context and the libraries, as the peers' figures do.
int64_t release(std::optional<Started>& started, const Trial& trial) {
  if (trial.options.device.kind != Device::Kind::cuda) {
    return internal::planned_memory(trial.capture(), trial.options).peak();
  }
  const int64_t before = free_gpu_bytes();
  started.reset();
  return free_gpu_bytes() - before;
}

}  // namespace

Graph Trial::capture() const { return value_or_throw(workload.capture(variant)); }

std::string time_first_call(const Trial& trial) {
  return absl::StrFormat(R"({"first_s": %.3f})", start(trial).first_seconds);
}

std::string time_calls(const Trial& trial) {
  std::optional<Started> started = start(trial);
  const std::string times = absl::StrFormat(R"("ms": %.5f, "first_s": %.3f, "capture_ms": %.1f)",
                                            1e3 * steady_seconds(*started, trial.batch_seconds),
                                            started->first_seconds, 1e3 * started->capture_seconds);
  const Cost cost = cost_of(trial.capture());
  return absl::StrFormat(
      R"({"workload": "%s", %s, "peak_bytes": %d, "half_flops": %d, "float_flops": %d, )"
      R"("compulsory_bytes": %d})",
      trial.workload.name, times, release(started, trial), cost.half_flops, cost.float_flops,
      cost.bytes);
}

std::string profile(const Trial& trial) {
  const Graph graph = trial.capture();
  const std::vector<Array> inputs = make_inputs(graph, trial.options.device, trial.data);
  std::string text;
  double total = 0;
  for (const internal::StepTime& step : internal::profile_steps(graph, trial.options, inputs)) {
    absl::StrAppendFormat(&text, "%9.1f us  %s\n", step.microseconds, step.label);
    total += step.microseconds;
  }
  absl::StrAppendFormat(&text, "%9.1f us  in all\n", total);
  return text;
}

}  // namespace plait::benchmark
