// The times of a run's steps, for people and for Perfetto.
#pragma once

#include <string>
#include <vector>

#include "plait/exec/report.h"

namespace plait::internal::cli {

// The slowest first, each with its number in the plan.
std::string profile_as_text(const std::vector<StepTime>& steps);

// In the Trace Event format. Steps are timed one by one, and drawn end to end.
std::string profile_as_trace(const std::vector<StepTime>& steps, Device device);

}  // namespace plait::internal::cli
