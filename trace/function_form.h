// What the function forms of the transforms share. Each captures the function in a trace of its
// own, calls the graph rewrite, and replays the result into the enclosing trace.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <source_location>
#include <tuple>
#include <type_traits>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/graph/graph.h"
#include "plait/trace/capture.h"
#include "plait/trace/tensor.h"
#include "plait/trace/tree.h"

namespace plait::internal {

// Keeps a transform's function form apart from its graph form.
template <class Fn>
concept NotAGraph = !std::is_same_v<Fn, Graph> && !std::is_same_v<Fn, absl::StatusOr<Graph>>;

// The leaves of a call's arguments, with paths such as "arg1.key".
struct FlatArguments {
  Leaves<Tensor> leaves;
  std::vector<size_t> starts = {0};  // argument i has the leaves from starts[i] to starts[i + 1]

  template <class Tree>
  void add(const Tree& argument) {
    leaves.add(argument, argument_name(starts.size() - 1));
    starts.push_back(leaves.values.size());
  }
};

template <class... Args>
FlatArguments flatten_arguments(const Args&... args) {
  FlatArguments flat;
  (flat.add(args), ...);
  return flat;
}

// In calling a transform of `Fn` on `Args`.
template <class Fn, class... Args>
constexpr Misuse transform_misuse() {
  if constexpr (tree_misuse<Args...> != Misuse::none) {
    return tree_misuse<Args...>;
  } else if constexpr (((TreeOf<Args, Array> && !TreeOf<Args, Tensor>) || ...)) {
    return Misuse::arrays_in_transform;
  } else {
    return std::is_invocable_v<const Fn&, WithLeaves<Args, Tensor>...> ? Misuse::none
                                                                       : Misuse::wrong_arguments;
  }
}

// The tree that `Fn` returns for these arguments.
template <class Fn, class... Args>
using ResultTree = WithLeaves<std::invoke_result_t<const Fn&, WithLeaves<Args, Tensor>...>, Tensor>;

// `fn` on the leaves of trees shaped as `args`. A call leaves its result in `result`, whose
// structure outlasts its tensors. The returned function refers to all three parameters.
template <class Fn, class... Args>
FlatFunction flatten_function(const Fn& fn, std::optional<ResultTree<Fn, Args...>>& result,
                              const Args&... args) {
  return [&](const std::vector<Tensor>& tensors) {
    const auto tree = call_with_leaves(fn, tensors, args...);
    Leaves<Tensor> leaves = result_leaves(tree);
    result.emplace(unflatten(tree, leaves.values));
    return leaves;
  };
}

// The user's call of a transform, for errors.
struct TransformCall {
  const char* name;
  std::source_location location;
};

enum class Nesting : uint8_t {
  nested,      // the enclosing autocast scope applies inside
  derivative,  // it applies when the result is replayed, unless it is `always_first`
};

struct InnerGraph {
  Graph graph;                   // its inputs are the arguments, then the closures
  std::vector<Tensor> closures;  // the outer tensors that the function used
};

// The names and types of `arguments`. Fails on a tensor that may not be used here.
std::vector<NamedType> argument_types(const TransformCall& call, const FlatArguments& arguments);

// Calls `fn` on a fresh input for each of `inputs`, inside the current trace.
InnerGraph capture_inner(const TransformCall& call, Nesting nesting, const FlatFunction& fn,
                         const std::vector<NamedType>& inputs);

// Applies `rewritten`, whose inputs are the arguments and then the closures, in the current trace.
std::vector<Tensor> replay_inner(const TransformCall& call, const Graph& rewritten,
                                 std::vector<Tensor> arguments,
                                 const std::vector<Tensor>& closures);

// `graph` as a replay records it, with literals and promotions next to each op that needs them. A
// graph form that ends with this gives the same nodes as its function form.
Graph as_replayed(const Graph& graph, const char* pass);

}  // namespace plait::internal
