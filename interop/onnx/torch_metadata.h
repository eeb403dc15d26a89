// What PyTorch's torch.export-based exporter notes about the module that a model came from.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "plait/interop/onnx/model.pb.h"

namespace plait::internal::onnx {

// A parameter or a buffer of the module.
struct TorchSource {
  std::string name;  // "fc.weight"
  bool is_parameter;
};

// By the names of their placeholders, such as "p_fc_weight".
using TorchSources = std::map<std::string, TorchSource>;

// Empty for a model from elsewhere.
TorchSources read_torch_signature(const file::Graph& graph);

// One call of a PyTorch op.
struct TorchCall {
  std::vector<int> nodes;                     // that it became
  std::vector<const TorchSource*> arguments;  // in order, without its other arguments
};

std::vector<TorchCall> read_torch_calls(const file::Graph& graph, const TorchSources& sources);

}  // namespace plait::internal::onnx
