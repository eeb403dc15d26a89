// Runs that find a fault, and name its node and its line. docs/debugging.md is the manual.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/debug/values/compare.h"
#include "plait/exec/options.h"
#include "plait/graph/graph.h"

namespace plait {

struct CheckOptions {
  CompileOptions compile = {};
  // Relative. Each check has a default of its own.
  std::optional<double> tolerance = std::nullopt;
  // For `check_grads`, as in GradOptions, but by default all float inputs that are not frozen.
  std::vector<std::string> wrt = {};
};

// Each takes the inputs in order, as `Program::run` does, and changes none.

// Names the first node that makes a NaN or an infinity.
absl::StatusOr<CheckResult> check_nan(const Graph& graph, const std::vector<Array>& inputs,
                                      const CheckOptions& options = {});

// Names the first node at which the device departs from the reference.
absl::StatusOr<CheckResult> check_device_results(const Graph& graph,
                                                 const std::vector<Array>& inputs,
                                                 const CheckOptions& options = {});

// Holds the derivatives of the float outputs to finite differences in f64, and names a node whose
// rule is wrong. Of a result of `value_and_grad`, it checks the gradients that it gives.
absl::StatusOr<CheckResult> check_grads(const Graph& graph, const std::vector<Array>& inputs,
                                        const CheckOptions& options = {});

// Compares the outputs with those of a run in f64, and ranks the nodes by how much their rounding
// moves them.
absl::StatusOr<CheckResult> check_rounding(const Graph& graph, const std::vector<Array>& inputs,
                                           const CheckOptions& options = {});

}  // namespace plait
