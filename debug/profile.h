// The times of a run's steps, for people and for Perfetto.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "plait/exec/report.h"

namespace plait::internal {

// What the device reaches on large, plain work, for each microsecond.
struct Limits {
  double bytes = 0;
  std::map<DType, double> flops;
};

struct RunProfile {
  Device device;
  std::vector<StepTime> steps;
  double microseconds = 0;  // of a whole run, in which steps may overlap
  Limits limits;
  // In microseconds. The nodes of a fused step share its time in proportion to their work.
  std::vector<double> by_node;
  std::map<std::string, double> by_scope;  // with inner scopes, and with * for every number
  std::map<std::string, double> by_line;
};

RunProfile profile_run(const Graph& graph, const std::vector<Array>& inputs,
                       const CompileOptions& options);

// The steps, the scopes and the lines, the slowest first.
std::string profile_as_text(const RunProfile& profile);

// In the Trace Event format. Steps are timed one by one, and drawn end to end.
std::string profile_as_trace(const RunProfile& profile);

}  // namespace plait::internal
