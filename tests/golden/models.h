// Small models whose graphs and plans are kept as golden files.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "plait/plait.h"

namespace plait::test {

using Params = std::map<std::string, Tensor>;

struct Model {
  std::function<Tensor(const Params& params, const Tensor& x)> loss;
  std::map<std::string, Array> params;  // f32, and scaled to keep activations near 1
  Shape input;
};

// These take one example.
Model convolution_model();
Model mlp_model();
Model attention_model();
Model transformer(int64_t layers);  // GPT-2's blocks, in named scopes

// This takes a batch.
Model resnet_block();

}  // namespace plait::test
