// Which of a model's initialisers are parameters, and under which names.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plait/graph/core/array.h"
#include "plait/graph/graph.h"
#include "plait/interop/onnx/model.pb.h"

namespace plait::internal::onnx {

struct Initializer {
  std::string key;   // by which nodes read it
  std::string name;  // of its parameter
  const file::Tensor* tensor;
  std::optional<Role> role = std::nullopt;  // if it is a parameter
};

// Those of the model, none of which is a parameter.
std::vector<Initializer> constant_initializers(const file::Model& model);

// Exporters store equal tensors once, which would tie them. This gives each its own initialiser
// again, makes the model's nodes read those, and decides which are parameters.
std::vector<Initializer> separate_parameters(file::Model& model);

// Empty, unless PyTorch's exporter has changed what `parameters` should be.
std::string warning_of_lost_names(const file::Model& model,
                                  const std::map<std::string, Array>& parameters);

}  // namespace plait::internal::onnx
