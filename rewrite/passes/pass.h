// Users' own rewriters. docs/passes.md is the manual.
#pragma once

#include <cstdint>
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

struct PassReport {
  std::string pass;
  // The nodes or patterns that it replaced. Nothing for a pass of another kind, such as `grad`.
  std::optional<int64_t> matches = std::nullopt;
  std::vector<std::string> warnings = {};
};

// A function from graph to graph, with a name for pipelines, errors and provenance.
class Pass {
 public:
  using Function = std::function<absl::StatusOr<Graph>(const Graph&)>;

  Pass(std::string name, Function function)
      : name_(std::move(name)), function_(std::move(function)) {}

  const std::string& name() const { return name_; }

  // Calls the function and verifies its result. Never throws. A report covers the passes that the
  // function calls. Without one, warnings go to standard error.
  absl::StatusOr<Graph> operator()(const Graph& graph, PassReport* report = nullptr) const;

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

// Adds to the report of the pass that this thread is in.
void add_to_report(const PassReport& part);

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
