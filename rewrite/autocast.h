// Mixed precision for a whole function or graph. docs/autocast.md is the manual.
#pragma once

#include <optional>
#include <source_location>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/graph/graph.h"
#include "plait/trace/function_form.h"
#include "plait/trace/scopes.h"

namespace plait {

// Records the graph's nodes again under an AutocastScope.
absl::StatusOr<Graph> autocast(const Graph& graph, const AutocastOptions& options = {});
absl::StatusOr<Graph> autocast(const Graph& graph, DType dtype);

namespace internal {

std::vector<Tensor> autocast_flat(const TransformCall& call, const FlatFunction& fn,
                                  const FlatArguments& arguments, const AutocastOptions& options);

template <class Fn>
class Autocast {
 public:
  Autocast(Fn fn, AutocastOptions options, std::source_location location)
      : fn_(std::move(fn)), options_(std::move(options)), location_(location) {}

  template <class... Args>
  auto operator()(const Args&... args) const {
    std::optional<ResultTree<Fn, Args...>> result;
    const std::vector<Tensor> outputs =
        autocast_flat({"autocast", location_}, flatten_function(fn_, result, args...),
                      flatten_arguments(args...), options_);
    return unflatten(result.value(), outputs);
  }

 private:
  Fn fn_;
  AutocastOptions options_;
  std::source_location location_;
};

}  // namespace internal

// A function that calls `fn` under an AutocastScope. With `restore_output_types` it calls `fn`
// twice: first only to learn the types.
template <internal::NotAGraph Fn>
auto autocast(Fn fn, const AutocastOptions& options = {},
              std::source_location location = std::source_location::current()) {
  return internal::Autocast<Fn>(std::move(fn), options, location);
}

template <internal::NotAGraph Fn>
auto autocast(Fn fn, DType dtype, std::source_location location = std::source_location::current()) {
  return internal::Autocast<Fn>(std::move(fn), {.dtype = dtype}, location);
}

}  // namespace plait
