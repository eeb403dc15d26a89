// Graphs with their inputs, run several at a time.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <tuple>
#include <vector>

#include "plait/exec/options.h"
#include "plait/tests/laws/sample.h"

namespace plait::test {

// A test's parameter, and its name: "softmax_cuda".
using SampleOnDevice = std::tuple<Sample, Device>;
std::string sample_on_device_name(const ::testing::TestParamInfo<SampleOnDevice>& info);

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
