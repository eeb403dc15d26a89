// What a device makes of a graph, for people and tools.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "plait/exec/executable.h"
#include "plait/exec/options.h"
#include "plait/exec/plan/planned_memory.h"
#include "plait/exec/plan/target.h"
#include "plait/exec/program.h"
#include "plait/graph/core/array.h"
#include "plait/graph/graph.h"

namespace plait::internal {

// Planning needs no device: unless told otherwise, a plan for CUDA is one for an H100. The
// reference has no plan.

PlannedMemory planned_memory(const Graph& graph, const CompileOptions& options);

// The body of a loop counts once.
struct PlanTotals {
  int64_t kernels = 0;
  int64_t library_calls = 0;
  int64_t bytes_touched = 0;  // each step's buffers, added up
};

PlanTotals plan_totals(const Graph& graph, const CompileOptions& options);

struct ReportOptions {
  bool locations = true;                            // the source line of each step
  bool buffers = true;                              // the memory plan
  bool source = false;                              // the generated CUDA kernels
  std::optional<std::string> after = std::nullopt;  // a pass: shows how the plan stood then
  Target gpu = kH100;
};

// The steps, what each fuses, and why it is not part of an earlier one.
std::string plan_report(const Graph& graph, const CompileOptions& options,
                        const ReportOptions& report = {});

// Each pass of the planner: when it runs, what it does and what it leaves true.
std::string passes_report();

// The microseconds of a whole run, among others that follow it directly, with the inputs on the
// device.
double time_runs(const Program& program, std::vector<Array> inputs);

// Runs the graph on the CPU or on CUDA, and times each step of its plan.
std::vector<StepTime> profile_steps(const Graph& graph, const CompileOptions& options,
                                    const std::vector<Array>& inputs);

}  // namespace plait::internal
