// What the benchmark can do with a workload. All of these throw on failure.
#pragma once

#include <filesystem>
#include <string>

#include "plait/exec/program.h"
#include "plait/tools/benchmark/workloads.h"

namespace plait::benchmark {

struct Trial {
  Workload workload;
  Variant variant;
  CompileOptions options;
  std::filesystem::path data;  // for make_inputs
  double batch_seconds = 0;    // how long each of the seven timed batches should take

  Graph capture() const;
};

// Each of these returns a line of JSON.

// From capture to the first result, with the inputs on the device already.
std::string time_first_call(const Trial& trial);
// That, and the steady time, the memory and the cost.
std::string time_calls(const Trial& trial);

// A line with the time of each step.
std::string profile(const Trial& trial);

}  // namespace plait::benchmark
