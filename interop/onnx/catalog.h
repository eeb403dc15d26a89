// What a model's nodes refer to: standard ops in some opset, and its own functions.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <tuple>

#include "plait/interop/onnx/model.pb.h"

namespace plait::internal::onnx {

bool is_standard(const file::Node& node);

class Catalog {
 public:
  // Refuses the model unless Plait has all of its ops and element types, and lists the others.
  explicit Catalog(const file::Model& model);

  // The version of the standard ops, or 0 if the model names none.
  int64_t opset() const { return opset_; }
  int64_t opset_of(const file::Function& function) const;
  // Null unless the node calls one of the model's functions.
  const file::Function* function_of(const file::Node& node) const;
  // In the graph, its subgraphs and the functions that they call.
  int64_t node_count() const { return node_count_; }

 private:
  // The domain, the name and the overload.
  using FunctionKey = std::tuple<std::string_view, std::string_view, std::string_view>;

  int64_t opset_;
  std::map<FunctionKey, const file::Function*> functions_;
  int64_t node_count_ = 0;
};

}  // namespace plait::internal::onnx
