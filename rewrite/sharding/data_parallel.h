// Turns a function of a whole batch into each rank's part of it. docs/parallel.md has the details.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <source_location>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/graph/graph.h"
#include "plait/rewrite/batching/vmap.h"
#include "plait/trace/function_form.h"
#include "plait/trace/tensor.h"
#include "plait/trace/tree.h"

namespace plait {

// An axis says that a value is cut into equal parts along it, and that rank r holds part r. `none`
// says that all ranks hold the same whole value. As for vmap, an entry holds for every tensor of
// its tree, and a single entry for all trees.
struct DataParallelOptions {
  int64_t ranks = 0;
  // One for each argument.
  std::vector<std::optional<int64_t>> in_axes = {};
  // One for each element of a tuple or pair result. No entry means `none`.
  std::vector<std::optional<int64_t>> out_axes = {};
  // An op that needs all of a sharded value gets it from all_gather. Otherwise it is an error.
  bool allow_gather = true;
};

// Keys are as in GraphVmapOptions. What no key covers is whole on every rank.
struct GraphDataParallelOptions {
  int64_t ranks = 0;
  std::map<std::string, int64_t> axes = {};
  std::map<std::string, std::optional<int64_t>> out_axes = {};
  bool allow_gather = true;  // as above
};

// `graph` takes the whole batch, and the result one rank's part of it.
absl::StatusOr<Graph> data_parallel(const Graph& graph, const GraphDataParallelOptions& options);

namespace internal {

struct DataParallelCall {
  DataParallelOptions options;
  std::source_location location;
  FlatArguments arguments;
  std::optional<size_t> result_elements = std::nullopt;  // if the result is a tuple or a pair
};

std::vector<Tensor> call_data_parallel(const FlatFunction& fn, const DataParallelCall& call);

template <class Fn>
class DataParallel {
 public:
  DataParallel(Fn fn, DataParallelOptions options, std::source_location location)
      : fn_(std::move(fn)), options_(std::move(options)), location_(location) {}

  template <class... Args>
  auto operator()(const Args&... args) const {
    using Result = ResultTree<Fn, Args...>;
    DataParallelCall call{options_, location_, flatten_arguments(args...)};
    if constexpr (TupleLike<Result>) call.result_elements = std::tuple_size_v<Result>;
    std::optional<Result> whole_result;
    const std::vector<Tensor> results =
        call_data_parallel(flatten_function(fn_, whole_result, args...), call);
    return unflatten(whole_result.value(), results);
  }

 private:
  Fn fn_;
  DataParallelOptions options_;
  std::source_location location_;
};

}  // namespace internal

// `data_parallel(grad(loss), {.ranks = 4, .in_axes = {none, 0}})` takes a quarter of the batch on
// each rank, and gives all of them the gradient for the whole. `fn` sees the whole batch's shapes.
// Tensors that it captures must be the same on all ranks.
template <internal::NotAGraph Fn>
auto data_parallel(Fn fn, const DataParallelOptions& options,
                   std::source_location location = std::source_location::current()) {
  return internal::DataParallel<Fn>(std::move(fn), options, location);
}

}  // namespace plait
