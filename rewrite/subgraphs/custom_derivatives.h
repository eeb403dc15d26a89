// Functions with a derivative rule of your own. docs/custom.md is the manual.
#pragma once

#include <optional>
#include <source_location>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "plait/trace/function_form.h"

namespace plait {
namespace internal {

// `rule` takes the leaves of the arguments, of the result, and of the cotangent or the tangents.
std::vector<Tensor> custom_vjp_flat(std::source_location location, const FlatFunction& fn,
                                    const FlatFunction& rule, const FlatArguments& arguments);
std::vector<Tensor> custom_jvp_flat(std::source_location location, const FlatFunction& fn,
                                    const FlatFunction& rule, const FlatArguments& arguments);

// With the paths that the arguments' leaves have.
template <class... Args, class Cotangents>
Leaves<Tensor> cotangent_leaves(const Cotangents& cotangents) {
  using Given = WithLeaves<Cotangents, Tensor>;
  if constexpr (std::is_same_v<std::tuple<Given>, WithLeaves<std::tuple<Args...>, Tensor>>) {
    return flatten_arguments(cotangents).leaves;
  } else {
    static_assert(TupleLike<Given>, "the rule must return a tuple with one tree for each argument");
    return std::apply([](const auto&... trees) { return flatten_arguments(trees...).leaves; },
                      cotangents);
  }
}

}  // namespace internal

// A function with the values of `fn`, and with `rule(arguments..., result, cotangent)` as its
// backward pass. The rule returns the argument's cotangent, or a tuple with one for each argument.
// An empty `Tensor()` in it is zero.
template <internal::NotAGraph Fn, class Rule>
auto custom_vjp(Fn fn, Rule rule, std::source_location location = std::source_location::current()) {
  return
      [fn = std::move(fn), rule = std::move(rule), location]<class... Args>(const Args&... args) {
        std::optional<internal::ResultTree<Fn, Args...>> result;
        const std::vector<Tensor> outputs = internal::custom_vjp_flat(
            location, internal::flatten_function(fn, result, args...),
            [&](const std::vector<Tensor>& leaves) {
              return internal::cotangent_leaves<Args...>(internal::call_with_leaves(
                  rule, leaves, args..., result.value(), result.value()));
            },
            internal::flatten_arguments(args...));
        return internal::unflatten(result.value(), outputs);
      };
}

// A function with the values of `fn`, whose result has the tangent
// `rule(arguments..., result, tangents...)`. Reverse mode transposes the rule.
template <internal::NotAGraph Fn, class Rule>
auto custom_jvp(Fn fn, Rule rule, std::source_location location = std::source_location::current()) {
  return
      [fn = std::move(fn), rule = std::move(rule), location]<class... Args>(const Args&... args) {
        std::optional<internal::ResultTree<Fn, Args...>> result;
        const std::vector<Tensor> outputs = internal::custom_jvp_flat(
            location, internal::flatten_function(fn, result, args...),
            [&](const std::vector<Tensor>& leaves) {
              return internal::result_leaves(
                  internal::call_with_leaves(rule, leaves, args..., result.value(), args...));
            },
            internal::flatten_arguments(args...));
        return internal::unflatten(result.value(), outputs);
      };
}

}  // namespace plait
