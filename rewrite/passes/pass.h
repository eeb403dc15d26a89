// Users' own rewriters. docs/passes.md is the manual.
#pragma once

#include <functional>
#include <optional>
#include <source_location>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/graph/graph.h"
#include "plait/rewrite/passes/graph_view.h"  // IWYU pragma: export
#include "plait/trace/function_form.h"

namespace plait {

// A function from graph to graph, with a name for pipelines, errors and provenance.
class Pass {
 public:
  using Function = std::function<absl::StatusOr<Graph>(const Graph&)>;

  Pass(std::string name, Function function)
      : name_(std::move(name)), function_(std::move(function)) {}

  const std::string& name() const { return name_; }

  // Calls the function and verifies its result. Never throws.
  absl::StatusOr<Graph> operator()(const Graph& graph) const;

 private:
  std::string name_;
  Function function_;
};

// Returns a tensor of the same type for each result of `node`, or nothing to keep it.
using NodeRule =
    std::function<std::vector<Tensor>(const NodeView& node, const std::vector<Tensor>& operands)>;

// A pass that calls `rule` once for each node, those of subgraphs too, and then drops dead nodes.
// New nodes get the line, scope and pin of the node that they replace.
Pass node_pass(const std::string& name, NodeRule rule);

namespace internal {

std::vector<Tensor> rewrite_flat(const TransformCall& call, const FlatFunction& fn,
                                 const FlatArguments& arguments, const Pass& pass);

}  // namespace internal

// A function that captures `fn`, applies `pass` and replays the result. The pass must keep the
// inputs and the number of outputs. An autocast scope around the call applies after the pass.
template <internal::NotAGraph Fn>
auto rewrite(Fn fn, Pass pass, std::source_location location = std::source_location::current()) {
  return
      [fn = std::move(fn), pass = std::move(pass), location]<class... Args>(const Args&... args) {
        std::optional<internal::ResultTree<Fn, Args...>> result;
        const std::vector<Tensor> outputs = internal::rewrite_flat(
            {"rewrite", location}, internal::flatten_function(fn, result, args...),
            internal::flatten_arguments(args...), pass);
        return internal::unflatten(result.value(), outputs);
      };
}

}  // namespace plait
