// Ops of your own. docs/custom.md is the manual.
#pragma once

#include <optional>
#include <source_location>
#include <string>
#include <utility>
#include <vector>

#include "plait/graph/cast_class.h"
#include "plait/trace/function_form.h"

namespace plait {

struct CompositeOptions {
  // Autocast casts the op's operands as this says, and leaves its decomposition alone. Without a
  // class it applies to each op of the decomposition.
  std::optional<CastClass> cast_class = std::nullopt;
};

namespace internal {

std::vector<Tensor> composite_flat(const TransformCall& call, const FlatFunction& decomposition,
                                   const FlatArguments& arguments, const std::string& name,
                                   const CompositeOptions& options);

}  // namespace internal

// A function that records one node called `name`, which means `decomposition`. It stays one node
// under vmap and autocast and in a saved graph, and has every transform.
template <internal::NotAGraph Fn>
auto composite(std::string name, Fn decomposition, const CompositeOptions& options = {},
               std::source_location location = std::source_location::current()) {
  return [name = std::move(name), fn = std::move(decomposition), options,
          location]<class... Args>(const Args&... args) {
    std::optional<internal::ResultTree<Fn, Args...>> result;
    const std::vector<Tensor> outputs = internal::composite_flat(
        {"composite", location}, internal::flatten_function(fn, result, args...),
        internal::flatten_arguments(args...), name, options);
    return internal::unflatten(result.value(), outputs);
  };
}

}  // namespace plait
