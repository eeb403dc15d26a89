// `run --check` and `run --check-nan`. docs/command.md says what each does.
#pragma once

#include <optional>
#include <string>

#include "plait/tools/cli/check/subgraph_runs.h"

namespace plait::internal::cli {

struct Verdict {
  bool found = false;
  std::string text;
};

// `run` is a plain run under `options`. A `tolerance` replaces those of the float types.
Verdict check_against_reference(const GraphRun& run, const CompileOptions& options,
                                std::optional<double> tolerance);

Verdict check_for_nan(const GraphRun& run, const CompileOptions& options);

}  // namespace plait::internal::cli
