// Jacobian-vector products: forward mode. docs/transforms.md is the manual.
#pragma once

#include <cstddef>
#include <optional>
#include <source_location>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/graph/graph.h"
#include "plait/rewrite/autodiff/grad.h"
#include "plait/trace/function_form.h"

namespace plait {

// Takes the graph's inputs, then "tangent.<input>" for each chosen input. Returns the graph's
// outputs, then "tangent.<output>" for each float output.
absl::StatusOr<Graph> jvp(const Graph& graph, const GradOptions& options = {});

namespace internal {

// Returns the leaves of the result, then a tangent for each.
std::vector<Tensor> jvp_flat(const TransformCall& call, const FlatFunction& fn,
                             const FlatArguments& primals, const FlatArguments& tangents);

}  // namespace internal

// Inside a traced function: returns the pair (`fn(primals...)`, its derivative along `tangents`),
// two trees of one structure. Each tangent has its primal's structure and types, which are floats.
template <internal::NotAGraph Fn, class... Primals, class... Directions>
auto jvp(const Fn& fn, const std::tuple<Primals...>& primals,
         const std::tuple<Directions...>& tangents,
         std::source_location location = std::source_location::current()) {
  static_assert(std::is_same_v<internal::WithLeaves<std::tuple<Primals...>, Tensor>,
                               internal::WithLeaves<std::tuple<Directions...>, Tensor>>,
                "jvp needs one tangent for each primal, with the same structure");
  std::optional<internal::ResultTree<Fn, std::decay_t<Primals>...>> result;
  const std::vector<Tensor> outputs = std::apply(
      [&](const auto&... args) {
        return internal::jvp_flat(
            {"jvp", location}, internal::flatten_function(fn, result, args...),
            internal::flatten_arguments(args...),
            std::apply(internal::flatten_arguments<std::decay_t<Directions>...>, tangents));
      },
      primals);
  size_t next = 0;
  auto value = internal::unflatten(result.value(), outputs, next);
  return std::pair(std::move(value), internal::unflatten(result.value(), outputs, next));
}

}  // namespace plait
