// Gradients of scalar functions and graphs. docs/transforms.md is the manual.
#pragma once

#include <cstddef>
#include <optional>
#include <source_location>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/graph/graph.h"
#include "plait/trace/function_form.h"

namespace plait {

struct GradOptions {
  // The inputs to differentiate by: names, or prefixes of trees, as "params" for "params.w". By
  // default the first argument: the first input and the rest of its tree. A tree leaves out the
  // frozen inputs.
  std::vector<std::string> wrt = {};
};

// Differentiates the first output. Returns "grad.<input>" for each chosen input, then the other
// outputs.
absl::StatusOr<Graph> grad(const Graph& graph, const GradOptions& options = {});

// The same, but returns all of the graph's outputs and then the gradients.
absl::StatusOr<Graph> value_and_grad(const Graph& graph, const GradOptions& options = {});

namespace internal {

// Returns the outputs of the graph form, for the arguments at the positions `chosen`.
std::vector<Tensor> grad_flat(const TransformCall& call, const FlatFunction& fn,
                              const FlatArguments& arguments, const std::vector<size_t>& chosen,
                              bool with_value);

template <class Result>
concept LossWithAux = TupleLike<Result> && std::tuple_size<Result>::value == 2 &&
                      std::is_same_v<std::tuple_element_t<0, Result>, Tensor>;

// A tuple of trees shaped as the `Chosen` arguments, with leaves from `next` on.
template <size_t... Chosen, class... Args>
auto unflatten_chosen(const std::tuple<Args...>& args, const std::vector<Tensor>& leaves,
                      size_t& next) {
  static_assert(((Chosen < sizeof...(Args)) && ...), "the call has no argument at this position");
  // Braces fix the order of evaluation.
  return std::tuple<decltype(unflatten(std::get<Chosen>(args), leaves))...>{
      unflatten(std::get<Chosen>(args), leaves, next)...};
}

template <class Fn, bool kWithValue, size_t... Chosen>
class Gradient {
 public:
  Gradient(Fn fn, std::source_location location) : fn_(std::move(fn)), location_(location) {}

  template <class... Args>
  auto operator()(const Args&... args) const {
    constexpr Misuse kMisuse = transform_misuse<Fn, Args...>();
    if constexpr (kMisuse != Misuse::none) {
      return reject<kMisuse>();
    } else {
      return transformed(args...);
    }
  }

 private:
  template <class... Args>
  auto transformed(const Args&... args) const {
    using Result = ResultTree<Fn, Args...>;
    static_assert(std::is_same_v<Result, Tensor> || LossWithAux<Result>,
                  "grad needs a function that returns a Tensor, or a pair of a Tensor and a tree; "
                  "for other results use vjp");
    std::optional<Result> result;
    const std::vector<Tensor> outputs = grad_flat(
        {kWithValue ? "value_and_grad" : "grad", location_}, flatten_function(fn_, result, args...),
        flatten_arguments(args...), {Chosen...}, kWithValue);
    size_t next = 0;
    if constexpr (kWithValue) {
      auto value = unflatten(result.value(), outputs, next);
      return std::pair(std::move(value), gradients(outputs, next, args...));
    } else if constexpr (LossWithAux<Result>) {
      auto grads = gradients(outputs, next, args...);
      return std::pair(std::move(grads), unflatten(std::get<1>(result.value()), outputs, next));
    } else {
      return gradients(outputs, next, args...);
    }
  }

  template <class... Args>
  static auto gradients(const std::vector<Tensor>& outputs, size_t& next, const Args&... args) {
    auto trees = unflatten_chosen<Chosen...>(std::tie(args...), outputs, next);
    if constexpr (sizeof...(Chosen) == 1) {
      return std::get<0>(std::move(trees));
    } else {
      return trees;
    }
  }

  Fn fn_;
  std::source_location location_;
};

}  // namespace internal

// A function that returns the gradient of `fn` by its first argument, as a tree of that shape.
// `grad<1>(fn)` chooses another argument, and `grad<0, 2>(fn)` gives a tuple. `fn` returns a float
// scalar. If it returns a pair (loss, aux), the result is the pair (gradients, aux).
template <size_t First = 0, size_t... More, internal::NotAGraph Fn>
auto grad(Fn fn, std::source_location location = std::source_location::current()) {
  return internal::Gradient<Fn, false, First, More...>(std::move(fn), location);
}

// The same, but the function returns the pair (all that `fn` returns, gradients).
template <size_t First = 0, size_t... More, internal::NotAGraph Fn>
auto value_and_grad(Fn fn, std::source_location location = std::source_location::current()) {
  return internal::Gradient<Fn, true, First, More...>(std::move(fn), location);
}

}  // namespace plait
