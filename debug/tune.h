// Fitting autocast to an error budget. docs/autocast.md is the manual.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/exec/options.h"
#include "plait/graph/core/array.h"
#include "plait/graph/graph.h"
#include "plait/trace/scopes.h"

namespace plait {

struct TuneOptions {
  DType dtype = bf16;
  // Of the relative error in the Euclidean norm, against the graph without autocast. The outputs of
  // one tree, such as all of "grad", count as one vector.
  double tolerance = 0.01;
  // The samples are held to the tolerance divided by this, which leaves room for other inputs.
  double headroom = 2;
  // The passes that follow autocast, such as "grad(wrt=params)". They must keep the inputs.
  std::string then = {};
  // The outputs or trees to judge, after those passes. By default all floats.
  std::vector<std::string> outputs = {};
  // Lets an op run in f16 in the place of bf16, if its values on the samples are far from overflow.
  bool allow_f16 = true;
  // Also measures so many policies between plain autocast and f32.
  int curve_points = 0;
  CompileOptions compile = {};
};

struct TunedPolicy {
  AutocastOptions autocast;
  double error = 0;         // the worst over the samples and the trees
  double microseconds = 0;  // of a run
};

struct LoweringError {
  std::string key;   // of a policy: "block3/attention:linear"
  double error = 0;  // that lowering only those nodes causes, to first order
};

struct TuneResult {
  TunedPolicy chosen;
  std::vector<LoweringError> ranking;  // the largest first
  std::vector<TunedPolicy> curve;      // all that were measured, from plain autocast to f32
  std::string text;                    // a report of these
};

// Finds a fast policy under which `graph` meets the tolerance. Each sample has all of its inputs.
absl::StatusOr<TuneResult> tune(const Graph& graph, const std::vector<std::vector<Array>>& samples,
                                const TuneOptions& options = {});

}  // namespace plait
