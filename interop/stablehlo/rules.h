// What each op becomes. A rule's result has at least one element. Each statement of a rule records
// at most one chain of ops, since C++ leaves the order of a call's arguments open.
#pragma once

#include <string>

#include "plait/graph/ir.h"
#include "plait/interop/stablehlo/builder.h"

namespace plait::internal::stablehlo {

// elementwise.cc
Value cast(Builder& b, const Value& x, DType dtype);
Value elementwise(Builder& b, Op op, Values operands, const TensorType& result);

// indexing.cc. The indices are taken to be in range.
Value gather(Builder& b, const Value& source, const Value& indices, int64_t axis);
Value scatter_add(Builder& b, const Values& operands, int64_t axis);
Value unfold(Builder& b, Value x, const Attributes& attributes, const TensorType& result);
Value argsort(Builder& b, const Value& keys, const Attributes& attributes);

// products.cc
Value contraction(Builder& b, const Node& node, const Values& operands, const TensorType& result);
Value linear(Builder& b, const Node& node, const Values& operands, const TensorType& result);
Value pool(Builder& b, const Node& node, const Value& x, const TensorType& result);

// fft.cc
Value fft(Builder& b, const Value& x, const Attributes& attributes, const TensorType& result);

// linalg.cc. Nothing for an op that StableHLO lacks.
std::optional<Values> linear_algebra(Builder& b, const Node& node, const Values& operands,
                                     const Types& results);

// factorizations.cc. One of those ops, as loops over others.
GraphData factorization_graph(const Node& node, const Types& operands, const Types& results);

// control.cc
Values control(Builder& b, const Node& node, const Values& operands, const Types& results);

// A private function of the module. If it checks indices, it has `in_range` as a last result.
struct Callee {
  std::string name;
  Types results;
  bool checks = false;
};

// stablehlo.cc
Callee define_function(Module& module, const GraphData& graph, const std::string& name);

}  // namespace plait::internal::stablehlo
