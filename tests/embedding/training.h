// A training step as a service would hold it: a text classifier with dropout, under AdamW.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "plait/exec/program.h"
#include "plait/graph/graph.h"
#include "plait/tests/support/arrays.h"

namespace plait::test {

struct Model {
  int64_t batch = 4;
  int64_t tokens = 8;
  int64_t words = 11;
  int64_t width = 16;
  int64_t classes = 5;
  // Adds a convolution and attention in bf16, which call cuDNN. The width is a multiple of 16.
  bool mixes_tokens = false;
};

// Takes the state, then the word ids and the labels. Gives the next state, then the loss.
Graph training_step(const Model& model);

// `options` with the state donated.
CompileOptions donating_state(CompileOptions options);

// On the CPU.
Arrays initial_state(const Model& model);
Arrays batch_for(const Model& model, int step);

Arrays concatenated(Arrays first, const Arrays& second);
// New arrays that share nothing with these.
Arrays copied_to(Device device, const Arrays& arrays);
// For comparing bit for bit.
std::vector<std::string> bytes_of(const Arrays& arrays);

// Runs the steps from `first` up to `end` with `Program::run`, and returns the last state.
Arrays train(const Program& program, const Model& model, Arrays state, int first, int end);

// The arguments of `Program::run_into`, for a program whose state is donated.
struct StepBuffers {
  StepBuffers(Device device, const Model& model);

  Arrays state;
  Arrays batch;  // that of step 0, at first
  Array loss;
  Arrays inputs;
  Arrays outputs;
};

}  // namespace plait::test
