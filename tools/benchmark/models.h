// The networks that the workloads differentiate, with the types of their parameters.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "plait/plait.h"

namespace plait::benchmark {

using Params = std::map<std::string, Tensor>;
using ParamTypes = std::map<std::string, TensorType>;

// A weight, and a bias for each index of its first axis.
ParamTypes layer(const std::string& name, const Shape& shape);
Tensor dense(const Params& p, const std::string& name, const Tensor& x);

// Each takes a batch and returns logits.

ParamTypes cnn_params();
Tensor cnn(const Params& p, Tensor x);

// ResNet-18 for 32x32 images: a 3x3 stem, no first pooling, and group norm for batch norm.
ParamTypes resnet_params();
Tensor resnet(const Params& p, Tensor x);

// GPT-2 small, whose embedding is also its output layer.
ParamTypes gpt2_params(int depth);
Tensor gpt2(const Params& p, const Tensor& ids, int depth);

}  // namespace plait::benchmark
