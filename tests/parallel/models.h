// Training steps for the whole batch, written as for one process.
#pragma once

#include <gtest/gtest.h>

#include <string>

#include "plait/exec/options.h"
#include "plait/tests/parallel/shards.h"

namespace plait::test {

// From the parameters "arg0", the batch "arg1" and a key to the next parameters and the loss.
struct TrainingStep {
  Graph graph;
  Arrays inputs;
  size_t parameters = 0;  // how many
  Axes axes;
};

// Convolutions with batch norm and dropout.
TrainingStep image_step();
// An embedding that is tied to the head, attention, and gradients clipped to a global norm.
TrainingStep text_step();
// The same model, with each example's gradient clipped and noise on their sum.
TrainingStep private_step();
// `layers` square matrices.
TrainingStep deep_step(int layers, int64_t width, int64_t batch);

// Takes a few steps with donated parameters as a rank of `options.communicator`, and as one
// process. The parameters must be close to those of that process, and have the same bits on all
// ranks.
::testing::AssertionResult trains_as_one_process(const TrainingStep& step, CompileOptions options);

}  // namespace plait::test
