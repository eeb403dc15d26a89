// The types of a model's inputs and outputs, with its symbolic sizes fixed.
#pragma once

#include <vector>

#include "plait/interop/onnx/import.h"
#include "plait/interop/onnx/model.pb.h"

namespace plait::internal::onnx {

// The inputs that have no initialiser and are not among the options' constants. Checks the options.
std::vector<NamedType> free_inputs(const file::Graph& graph, const ImportOptions& options);

// Fails if `type` contradicts what the model declares.
void check_output_type(const file::ValueInfo& declared, const TensorType& type, bool check_sizes);

}  // namespace plait::internal::onnx
