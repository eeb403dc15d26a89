#pragma once

#include "plait/debug/checks/checks.h"
#include "plait/debug/checks/subgraph_runs.h"

namespace plait::internal {

// By the tolerances of `check_device_results`.
bool outputs_depart(const GraphRun& run, const Arrays& expected, const CheckOptions& options);

}  // namespace plait::internal
