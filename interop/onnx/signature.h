// The types of a model's inputs and outputs, with its symbolic sizes named or fixed.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "plait/interop/onnx/import.h"
#include "plait/interop/onnx/model.pb.h"

namespace plait::internal::onnx {

struct Signature {
  // Those that have no initialiser and are not among the options' constants.
  std::vector<NamedType> inputs;
  // Of the symbolic axes, by the model's names for them.
  std::map<std::string, Dim> sizes;
};

// Checks the options.
Signature read_signature(const file::Graph& graph, const ImportOptions& options);

// Fails if `type` contradicts what the model declares.
void check_output_type(const file::ValueInfo& declared, const TensorType& type, bool check_sizes);

}  // namespace plait::internal::onnx
