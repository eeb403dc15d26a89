// Replacing a pattern that is given as a traced function. docs/passes.md is the manual.
#pragma once

#include <cstddef>
#include <string>
#include <type_traits>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/rewrite/passes/pass.h"
#include "plait/trace/capture.h"

namespace plait {
namespace internal {

Pass flat_pattern_pass(const std::string& name, const FlatFunction& pattern,
                       const FlatFunction& replacement, const std::vector<NamedType>& examples);

// `fn` on the leaves of trees shaped as `examples`. The result holds copies of them all.
template <class Fn, class... Examples>
FlatFunction pattern_function(const Fn& fn, const Examples&... examples) {
  static_assert(std::is_same_v<ResultTree<Fn, Examples...>, Tensor>,
                "a pattern and its replacement must each return one Tensor");
  return [fn = std::decay_t<Fn>(fn), examples...](const std::vector<Tensor>& tensors) {
    return result_leaves(call_with_leaves(fn, tensors, examples...));
  };
}

}  // namespace internal

// A pass that puts `replacement` wherever a graph or a subgraph computes `pattern`. Both take the
// same arguments and return one Tensor. `examples` are types for which `pattern` can be traced, as
// for `capture`. A match may have other shapes and float types, if the pattern gives exactly its
// nodes for those. Nodes do not match if anything else reads a value between them.
template <class Pattern, class Replacement, class... Examples>
Pass pattern_pass(const std::string& name, const Pattern& pattern, const Replacement& replacement,
                  const Examples&... examples) {
  std::vector<NamedType> inputs;
  [[maybe_unused]] size_t position = 0;
  (internal::add_input_types(examples, position++, inputs), ...);
  return internal::flat_pattern_pass(name, internal::pattern_function(pattern, examples...),
                                     internal::pattern_function(replacement, examples...), inputs);
}

// Applies such a pass.
template <class Pattern, class Replacement, class... Examples>
absl::StatusOr<Graph> replace_pattern(const Graph& graph, const Pattern& pattern,
                                      const Replacement& replacement,
                                      const Examples&... examples) try {
  return pattern_pass("replace_pattern", pattern, replacement, examples...)(graph);
} catch (...) {
  return internal::current_exception_status();
}

}  // namespace plait
