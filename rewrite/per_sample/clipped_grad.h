// The heart of DP-SGD as one transform. docs/per_sample.md is the manual.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <source_location>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/rewrite/autodiff/grad.h"

namespace plait {

struct GraphClipOptions {
  int64_t size = 0;  // of the batch
  double max_norm = 0;
  std::vector<std::string> wrt = {};  // as in GradOptions
  // As in GraphVmapOptions. By default all data but for `shared` and the arguments that hold `wrt`.
  std::map<std::string, int64_t> axes = {};
  std::vector<std::string> shared = {};
  // Trees within `wrt` that are clipped by themselves, each to its own norm. The longest name wins,
  // and the rest is clipped to `max_norm`.
  std::map<std::string, double> groups = {};
  // The name for a last input, an f32[size] that multiplies each example before it is clipped.
  std::string weights = {};
  // Takes this many examples at a time, in a loop that keeps only their sum.
  std::optional<int64_t> chunk_size = std::nullopt;
  bool share_keys = false;  // as in GraphVmapOptions
};

// From the loss of one example to the sum of a batch's clipped gradients. The outputs are
// "grad.<input>" in f32 or wider, the graph's own for each example, and "grad_norm", each example's
// norm before any weight or clipping. An example whose norm is not finite adds nothing.
absl::StatusOr<Graph> clipped_grad(const Graph& graph, const GraphClipOptions& options);

struct ClipOptions {
  double max_norm = 0;
  // By their paths in the first argument: "head" covers params["head"]["w"].
  std::map<std::string, double> groups = {};
  std::optional<Tensor> weights = std::nullopt;  // one for each example, such as a mask of padding
  std::optional<int64_t> chunk_size = std::nullopt;
};

namespace internal {

struct Provenance;

Graph clipped_graph(const Graph& graph, const GraphClipOptions& options, const Provenance& caller);
std::vector<Tensor> clipped_grad_flat(std::source_location location, const FlatFunction& fn,
                                      const FlatArguments& arguments, const ClipOptions& options);

}  // namespace internal

// `fn(params, example...)` returns a loss, or a pair of one and a tree. The result takes
// `(params, batch...)`, with the batch on axis 0, and returns a tuple: the sum of the clipped
// gradients by `params`, what `fn` returns for each example, and their norms.
template <internal::NotAGraph Fn>
auto clipped_grad(Fn fn, ClipOptions options,
                  std::source_location location = std::source_location::current()) {
  return [fn = std::move(fn), options = std::move(options), location]<class Params, class... Data>(
             const Params& params, const Data&... data) {
    using Result = internal::ResultTree<Fn, Params, Data...>;
    static_assert(
        std::is_same_v<Result, Tensor> || internal::LossWithAux<Result>,
        "clipped_grad needs a function that returns a Tensor, or a pair of a Tensor and a tree");
    std::optional<Result> result;
    const std::vector<Tensor> outputs = internal::clipped_grad_flat(
        location, internal::flatten_function(fn, result, params, data...),
        internal::flatten_arguments(params, data...), options);
    size_t next = 0;
    auto total = internal::unflatten(params, outputs, next);
    auto results = internal::unflatten(result.value(), outputs, next);
    return std::tuple(std::move(total), std::move(results), outputs.back());
  };
}

}  // namespace plait
