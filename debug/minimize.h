// Shrinking a graph that fails. docs/debugging.md is the manual.
#pragma once

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/debug/checks/checks.h"
#include "plait/graph/graph.h"

namespace plait {

struct FailingCase {
  Graph graph;
  std::vector<Array> inputs;  // on the CPU
};

// Whether a smaller graph still shows the fault. An error ends the search.
using FailureTest = std::function<absl::StatusOr<bool>(const Graph&, const std::vector<Array>&)>;

// Takes out nodes while `fails` holds, and gives the rest the values that those had on
// `options.device`. It then cuts axes down, where the ops allow that. The case itself must fail.
absl::StatusOr<FailingCase> minimize(const FailingCase& failing, const FailureTest& fails,
                                     const CompileOptions& options = {});

// For a graph whose outputs have a NaN, or else an infinity. It keeps what makes the first of
// those.
absl::StatusOr<FailingCase> minimize_nan(const FailingCase& failing,
                                         const CompileOptions& options = {});

// For a graph whose outputs on `options.compile.device` depart from those on `other`, by the
// tolerances of `check_device_results`.
absl::StatusOr<FailingCase> minimize_mismatch(const FailingCase& failing,
                                              const CheckOptions& options = {},
                                              Device other = reference());

}  // namespace plait
