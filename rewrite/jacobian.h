// Whole Jacobians and Hessians. docs/transforms.md is the manual.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <source_location>
#include <tuple>
#include <utility>
#include <vector>

#include "plait/rewrite/autodiff/grad.h"
#include "plait/trace/function_form.h"

namespace plait {

// The graph forms return "jacobian.<output>.<input>" for each float output and each chosen input,
// or "hessian.<output>.<input>.<input>".
absl::StatusOr<Graph> jacrev(const Graph& graph, const GradOptions& options = {});
absl::StatusOr<Graph> jacfwd(const Graph& graph, const GradOptions& options = {});
absl::StatusOr<Graph> hessian(const Graph& graph, const GradOptions& options = {});

namespace internal {

enum class JacobianMode : uint8_t { forward, reverse };

// Returns, for each leaf of the result, a block for each leaf of the arguments at `chosen`.
std::vector<Tensor> jacobian_flat(const TransformCall& call, JacobianMode mode,
                                  const FlatFunction& fn, const FlatArguments& arguments,
                                  const std::vector<size_t>& chosen);

template <class Fn, size_t... Chosen>
class Jacobian {
 public:
  Jacobian(Fn fn, JacobianMode mode, TransformCall call)
      : fn_(std::move(fn)), mode_(mode), call_(call) {}

  template <class... Args>
  auto operator()(const Args&... args) const {
    std::optional<ResultTree<Fn, Args...>> result;
    const std::vector<Tensor> blocks =
        jacobian_flat(call_, mode_, flatten_function(fn_, result, args...),
                      flatten_arguments(args...), {Chosen...});
    size_t next = 0;
    return tree_map([&](const Tensor&) { return next_row(blocks, next, args...); }, result.value());
  }

 private:
  template <class... Args>
  static auto next_row(const std::vector<Tensor>& blocks, size_t& next, const Args&... args) {
    auto trees = unflatten_chosen<Chosen...>(std::tie(args...), blocks, next);
    if constexpr (sizeof...(Chosen) == 1) {
      return std::get<0>(std::move(trees));
    } else {
      return trees;
    }
  }

  Fn fn_;
  JacobianMode mode_;
  TransformCall call_;
};

}  // namespace internal

// A function that returns the Jacobian of `fn`, by reverse mode: the result's tree, with each leaf
// replaced by what `grad` returns for the same positions. A block has the shape of its result and
// then that of its argument. The cost grows with the size of the result.
template <size_t First = 0, size_t... More, internal::NotAGraph Fn>
auto jacrev(Fn fn, std::source_location location = std::source_location::current()) {
  return internal::Jacobian<Fn, First, More...>(std::move(fn), internal::JacobianMode::reverse,
                                                {"jacrev", location});
}

// The same by forward mode. The cost grows with the size of the chosen arguments.
template <size_t First = 0, size_t... More, internal::NotAGraph Fn>
auto jacfwd(Fn fn, std::source_location location = std::source_location::current()) {
  return internal::Jacobian<Fn, First, More...>(std::move(fn), internal::JacobianMode::forward,
                                                {"jacfwd", location});
}

// `jacfwd(jacrev(fn))`, with the same positions in both.
template <size_t First = 0, size_t... More, internal::NotAGraph Fn>
auto hessian(Fn fn, std::source_location location = std::source_location::current()) {
  using Inner = internal::Jacobian<Fn, First, More...>;
  const internal::TransformCall call = {"hessian", location};
  return internal::Jacobian<Inner, First, More...>(
      Inner(std::move(fn), internal::JacobianMode::reverse, call), internal::JacobianMode::forward,
      call);
}

}  // namespace plait
