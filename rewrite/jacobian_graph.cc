// The graph forms of the Jacobians, which call the function forms on a replay.
#include <utility>

#include "plait/rewrite/autodiff/differentiated_inputs.h"
#include "plait/rewrite/jacobian.h"
#include "plait/trace/replayer.h"

namespace plait {
namespace internal {
namespace {

Leaves<Tensor> float_outputs(const char* transform, const GraphData& graph, const Tensors& inputs) {
  const Tensors outputs = replay_graph(graph, inputs);
  Leaves<Tensor> floats;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (is_float(outputs[i].dtype())) floats.add(outputs[i], graph.outputs[i].name);
  }
  if (floats.values.empty()) fail(transform, ": the graph has no float output to differentiate.");
  return floats;
}

// The Jacobian of `fn`, which takes the inputs of `graph`. A block is called "<result>.<input>".
FlatFunction jacobian_of(const char* transform, JacobianMode mode, FlatFunction fn,
                         const GraphData& graph, const std::vector<size_t>& wrt) {
  return [=, &graph, fn = std::move(fn)](const Tensors& inputs) {
    FlatArguments arguments;
    for (const Tensor& input : inputs) arguments.add(input);
    std::vector<std::string> results;
    const auto noting_names = [&](const Tensors& tensors) {
      Leaves<Tensor> leaves = fn(tensors);
      results = leaves.paths;
      return leaves;
    };
    Leaves<Tensor> blocks;
    blocks.values = jacobian_flat({transform, {}}, mode, noting_names, arguments, wrt);
    UniqueNames unique;
    for (const std::string& result : results) {
      for (const size_t input : wrt) {
        blocks.paths.push_back(unique.claim(result + "." + graph.inputs[input].name));
      }
    }
    return blocks;
  };
}

// Differentiates once for each of `modes`.
absl::StatusOr<Graph> jacobian_graph(const char* transform, const std::vector<JacobianMode>& modes,
                                     const Graph& source, const GradOptions& options) {
  return guarded([&] {
    const GraphData& graph = source.data();
    const std::vector<size_t> wrt = chosen_inputs(transform, graph, options);
    FlatFunction fn = [&](const Tensors& inputs) {
      return float_outputs(transform, graph, inputs);
    };
    for (const JacobianMode mode : modes) {
      fn = jacobian_of(transform, mode, std::move(fn), graph, wrt);
    }
    GraphData result = value_or_throw(capture_flat(fn, source.inputs())).data();
    for (NamedValue& output : result.outputs) {
      output.name.insert(0, modes.size() == 1 ? "jacobian." : "hessian.");
    }
    result.inherit_from(graph);
    result.transforms.emplace_back(transform);
    return finish_pass(without_dead_nodes(std::move(result)), transform);
  });
}

}  // namespace
}  // namespace internal

using internal::JacobianMode;

absl::StatusOr<Graph> jacrev(const Graph& graph, const GradOptions& options) {
  return internal::jacobian_graph("jacrev", {JacobianMode::reverse}, graph, options);
}

absl::StatusOr<Graph> jacfwd(const Graph& graph, const GradOptions& options) {
  return internal::jacobian_graph("jacfwd", {JacobianMode::forward}, graph, options);
}

absl::StatusOr<Graph> hessian(const Graph& graph, const GradOptions& options) {
  return internal::jacobian_graph("hessian", {JacobianMode::reverse, JacobianMode::forward}, graph,
                                  options);
}

}  // namespace plait
