// Turns a function of one example into a function of a batch, without a loop.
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
#include "plait/trace/function_form.h"
#include "plait/trace/ops/nn.h"  // GCC's -Wshadow objects to a Reduction::none declared after `none`
#include "plait/trace/tensor.h"
#include "plait/trace/tree.h"

namespace plait {

// In place of an axis: the value is the same for all examples.
inline constexpr std::nullopt_t none = std::nullopt;

// Where the batch axis stands. An entry holds for every tensor of its tree, a single entry holds
// for all trees, and no entry means axis 0. A negative axis counts from the end.
struct VmapOptions {
  // One for each argument.
  std::vector<std::optional<int64_t>> in_axes = {};
  // One for each element of a tuple or pair result. A result that no mapped argument reaches is
  // repeated along its axis; only such a result may have `none`.
  std::vector<std::optional<int64_t>> out_axes = {};
  // Takes this many examples at a time, in a loop, which bounds the memory for their work.
  std::optional<int64_t> chunk_size = std::nullopt;
};

// A key is the name of an input or output, or of a tree of them: "arg0" covers "arg0.bias". The
// longest key wins.
struct GraphVmapOptions {
  int64_t size = 0;  // of the batch
  // Inputs that no key covers are shared by all examples. By default, every input whose role is
  // `data` has the batch on axis 0.
  std::map<std::string, int64_t> axes = {};
  // Outputs that no key covers have the batch on axis 0.
  std::map<std::string, std::optional<int64_t>> out_axes = {};
  std::optional<int64_t> chunk_size = std::nullopt;  // as above
  // An input whose role is `key`, and that is not mapped, is split into a key for each example.
  // This gives all examples that one key instead, and so the same random numbers.
  bool share_keys = false;
};

absl::StatusOr<Graph> vmap(const Graph& graph, const GraphVmapOptions& options);

namespace internal {

struct VmapCall {
  VmapOptions options;
  std::source_location location;
  FlatArguments arguments;
  std::optional<size_t> result_elements = std::nullopt;  // if the result is a tuple or a pair
};

std::vector<Tensor> call_vmapped(const FlatFunction& fn, const VmapCall& call);

template <class Fn>
class Vmapped {
 public:
  Vmapped(Fn fn, VmapOptions options, std::source_location location)
      : fn_(std::move(fn)), options_(std::move(options)), location_(location) {}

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
    VmapCall call{options_, location_, flatten_arguments(args...)};
    if constexpr (TupleLike<Result>) call.result_elements = std::tuple_size_v<Result>;
    std::optional<Result> example_result;
    const std::vector<Tensor> results =
        call_vmapped(flatten_function(fn_, example_result, args...), call);
    return unflatten(example_result.value(), results);
  }

  Fn fn_;
  VmapOptions options_;
  std::source_location location_;
};

}  // namespace internal

// `vmap(grad(loss), {.in_axes = {none, 0}})` gives a gradient for each example of the second
// argument. Tensors that `fn` captures are shared by all examples.
template <internal::NotAGraph Fn>
auto vmap(Fn fn, const VmapOptions& options = {},
          std::source_location location = std::source_location::current()) {
  return internal::Vmapped<Fn>(std::move(fn), options, location);
}

}  // namespace plait
