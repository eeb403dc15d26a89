// Graphs with their inputs, run several at a time.
#pragma once

#include <string>
#include <vector>

#include "plait/exec/options.h"
#include "plait/tests/laws/sample.h"

namespace plait::test {

struct Trial {
  std::string name;
  Graph graph;
  Arrays inputs;
};

using Trials = std::vector<Trial>;

Trial trial_of(const Sample& sample);

// One graph that holds them all side by side. A compile for a GPU costs far more than a small run.
Trial joined(const Trials& trials);

// The outputs of each, from one program.
std::vector<Arrays> run_together(const Trials& trials, const CompileOptions& options);

// The outputs of each, alone on the reference.
std::vector<Arrays> reference_results(const Trials& trials);

}  // namespace plait::test
