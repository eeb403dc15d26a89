// The flags that stand for a pipeline.
#pragma once

#include <vector>

#include "plait/exec/pipeline/pipeline.h"
#include "plait/tools/cli/command.h"

namespace plait::internal::cli {

// --passes and --plugin.
std::vector<Flag> pass_flags();
Pipeline read_pipeline(const Arguments& arguments);

// Tells the passes' matches and warnings on standard error.
Graph apply_and_report(const Pipeline& pipeline, const Graph& graph,
                       const Pipeline::Observer& observer = {});

}  // namespace plait::internal::cli
