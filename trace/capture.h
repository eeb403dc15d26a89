// From a function to a graph, and from a graph back into a trace.
#pragma once

#include <functional>
#include <source_location>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/graph/core/error.h"
#include "plait/graph/graph.h"
#include "plait/trace/tensor.h"
#include "plait/trace/tree.h"

namespace plait {
namespace internal {

// A traced function with its trees flattened.
using FlatFunction = std::function<Leaves<Tensor>(const std::vector<Tensor>&)>;

absl::StatusOr<Graph> capture_flat(const FlatFunction& fn, const std::vector<NamedType>& inputs);

inline TensorType leaf_type(const TensorType& type) { return type; }
inline TensorType leaf_type(const Array& array) { return array.type(); }

template <class Tree>
const Tree& unnamed(const Tree& tree) {
  return tree;  // NOLINT(bugprone-return-const-ref-from-parameter): callers pass parameters
}
template <class Tree>
const Tree& unnamed(const Named<Tree>& argument) {
  return argument.tree;
}

template <class Argument>
void add_input_types(const Argument& argument, size_t position, std::vector<NamedType>& inputs) {
  map_leaves<true>(argument, argument_name(position),
                   [&](const std::string& path, const auto& leaf) {
                     inputs.push_back({path, leaf_type(leaf)});
                     return 0;
                   });
}

// Calls `fn` with trees shaped as `likes` that hold `tensors`.
template <class Fn, class... Trees>
auto call_with_leaves(const Fn& fn, const std::vector<Tensor>& tensors, const Trees&... likes) {
  [[maybe_unused]] size_t next = 0;
  // Braces fix the order of evaluation.
  return std::apply(fn,
                    std::tuple<WithLeaves<Trees, Tensor>...>{unflatten(likes, tensors, next)...});
}

template <bool kUseNames = false, class Tree>
Leaves<Tensor> result_leaves(const Tree& result) {
  Leaves<Tensor> leaves;
  leaves.add<kUseNames>(result, kResultName);
  return leaves;
}

}  // namespace internal

// Calls `fn` once on proxies and returns what it did. Each argument is a tree of TensorTypes or of
// Arrays, whose data is not read. Inputs are called "arg0", "arg1.key" and so on, and outputs
// "out", "out.0", "out.key", unless they are `named`.
template <class Fn, class... Arguments>
absl::StatusOr<Graph> capture(const Fn& fn, const Arguments&... arguments) try {
  std::vector<NamedType> inputs;
  [[maybe_unused]] size_t position = 0;
  (internal::add_input_types(arguments, position++, inputs), ...);
  return internal::capture_flat(
      [&](const std::vector<Tensor>& tensors) {
        return internal::result_leaves<true>(
            internal::call_with_leaves(fn, tensors, internal::unnamed(arguments)...));
      },
      inputs);
} catch (...) {
  return internal::current_exception_status();
}

// Inside a traced function: applies `graph` to `inputs` and returns its outputs.
std::vector<Tensor> replay(const Graph& graph, const std::vector<Tensor>& inputs,
                           std::source_location location = std::source_location::current());

}  // namespace plait
