// Vector-Jacobian products: reverse mode with the forward and the backward pass apart.
#pragma once

#include <cstddef>
#include <optional>
#include <source_location>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/graph/graph.h"
#include "plait/rewrite/autodiff/grad.h"
#include "plait/trace/function_form.h"

namespace plait {

struct VjpGraphs {
  // The original inputs. The original outputs, then "residual.0", "residual.1" and so on.
  Graph forward;
  // From the residuals, then "cotangent.<output>" for each float output, to "grad.<input>".
  Graph backward;
};

absl::StatusOr<VjpGraphs> vjp(const Graph& graph, const GradOptions& options = {});

namespace internal {

// A forward pass that has been recorded, and what its backward pass needs.
struct FlatVjp {
  Leaves<Tensor> results;
  std::vector<Tensor> residuals;
  Graph backward;
};

FlatVjp vjp_flat(const TransformCall& call, const FlatFunction& fn, const FlatArguments& arguments,
                 const std::vector<size_t>& chosen);
std::vector<Tensor> pull_back(const TransformCall& call, const FlatVjp& forward,
                              const Leaves<Tensor>& cotangents);

template <class Result, class Gradients>
class Pullback {
 public:
  Pullback(FlatVjp forward, Gradients like)
      : forward_(std::move(forward)), like_(std::move(like)) {}

  Gradients operator()(const Result& cotangent,
                       std::source_location location = std::source_location::current()) const {
    return unflatten(like_, pull_back({"pullback", location}, forward_, result_leaves(cotangent)));
  }

 private:
  FlatVjp forward_;
  Gradients like_;
};

template <size_t... Chosen, class Fn, class... Args>
auto vjp_of_chosen(std::index_sequence<Chosen...> /*chosen*/, std::source_location location,
                   const Fn& fn, const Args&... args) {
  static_assert(((Chosen < sizeof...(Args)) && ...), "the call has no argument at this position");
  using Result = ResultTree<Fn, Args...>;
  using Gradients =
      std::tuple<WithLeaves<std::tuple_element_t<Chosen, std::tuple<Args...>>, Tensor>...>;
  std::optional<Result> result;
  FlatVjp forward = vjp_flat({"vjp", location}, flatten_function(fn, result, args...),
                             flatten_arguments(args...), {Chosen...});
  Result value = unflatten(result.value(), forward.results.values);
  const auto as_tensor = [](const Tensor& leaf) { return leaf; };
  Gradients like{tree_map(as_tensor, std::get<Chosen>(std::tie(args...)))...};
  return std::pair(std::move(value),
                   Pullback<Result, Gradients>(std::move(forward), std::move(like)));
}

template <size_t... Chosen, class Fn, class... Args>
auto vjp_at(std::source_location location, const Fn& fn, const Args&... args) {
  if constexpr (sizeof...(Chosen) == 0) {
    return vjp_of_chosen(std::index_sequence_for<Args...>(), location, fn, args...);
  } else {
    return vjp_of_chosen(std::index_sequence<Chosen...>(), location, fn, args...);
  }
}

}  // namespace internal

// Inside a traced function: returns the pair (`fn(args...)`, pullback). The pullback takes a
// cotangent shaped as the result and returns a tuple with the cotangent of each argument, or with
// `vjp<0, 2>` of those chosen. It may be copied, called many times, and transformed.
template <size_t... Chosen, internal::NotAGraph Fn, class... Args>
auto vjp(const Fn& fn, const Args&... args) {
  return internal::vjp_at<Chosen...>({}, fn, args...);
}

// No default argument can follow a pack, so these are how errors learn the caller's line.
template <size_t... Chosen, internal::NotAGraph Fn, class A>
auto vjp(const Fn& fn, const A& a,
         std::source_location location = std::source_location::current()) {
  return internal::vjp_at<Chosen...>(location, fn, a);
}
template <size_t... Chosen, internal::NotAGraph Fn, class A, class B>
auto vjp(const Fn& fn, const A& a, const B& b,
         std::source_location location = std::source_location::current()) {
  return internal::vjp_at<Chosen...>(location, fn, a, b);
}
template <size_t... Chosen, internal::NotAGraph Fn, class A, class B, class C>
auto vjp(const Fn& fn, const A& a, const B& b, const C& c,
         std::source_location location = std::source_location::current()) {
  return internal::vjp_at<Chosen...>(location, fn, a, b, c);
}

}  // namespace plait
