// Trading time for memory in reverse mode. docs/control_flow.md is the manual.
#pragma once

#include <optional>
#include <source_location>
#include <utility>
#include <vector>

#include "plait/trace/function_form.h"

namespace plait {
namespace internal {

std::vector<Tensor> checkpoint_flat(const TransformCall& call, const FlatFunction& fn,
                                    const FlatArguments& arguments);

}  // namespace internal

// A function with the values and derivatives of `fn`. Its backward pass keeps only the arguments
// and the captured tensors, and computes everything else again.
template <internal::NotAGraph Fn>
auto checkpoint(Fn fn, std::source_location location = std::source_location::current()) {
  return [fn = std::move(fn), location]<class... Args>(const Args&... args) {
    std::optional<internal::ResultTree<Fn, Args...>> result;
    const std::vector<Tensor> outputs = internal::checkpoint_flat(
        {"checkpoint", location}, internal::flatten_function(fn, result, args...),
        internal::flatten_arguments(args...));
    return internal::unflatten(result.value(), outputs);
  };
}

}  // namespace plait
