// Each rank computes the whole values for itself. If roundings varied, the replicas would drift.
#include <algorithm>

#include "plait/exec/plan/lower/library_calls.h"
#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/rewrite/sharding/placement.h"
#include "plait/rewrite/sharding/whole_values.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

bool has_several_ranks(const GraphData& graph) {
  const Node* collective = find_collective(graph);
  return collective != nullptr && collective->attributes.integer("ranks") > 1;
}

bool calls_cudnn_on_whole_values(const GraphData& graph, const Flags& whole_inputs) {
  const Flags whole = find_whole_values(graph, whole_inputs);
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    const auto is_inside = [&](const char* name) {
      return calls_cudnn_on_whole_values(node.attributes.graph(name).data(),
                                         whole_inputs_of(node, name, whole));
    };
    const bool may_vary = is_convolution(node.op) || node.op == Op::attention_backward;
    return (may_vary && whole[node.results[0]]) ||
           std::ranges::any_of(body_names(node.op), is_inside);
  });
}

Graph in_fixed_order(GraphData graph, const Flags& whole_inputs) {
  const Flags whole = find_whole_values(graph, whole_inputs);
  for (Node& node : graph.nodes) {
    for (const char* name : body_names(node.op)) {
      node.attributes.set(name, in_fixed_order(node.attributes.graph(name).data(),
                                               whole_inputs_of(node, name, whole)));
    }
  }
  const auto ordered = [&](const Node& node, const Replayer& values) {
    return whole[node.results[0]] ? ordered_scatter(node, values) : Tensors{};
  };
  return finish_pass(replace_nodes(graph, ordered), "ordering scatters");
}

}  // namespace

GraphData order_replica_scatters(GraphData graph, const PlanOptions& options) {
  if (options.deterministic || !has_several_ranks(graph)) return graph;
  return in_fixed_order(std::move(graph), {}).data();
}

bool replicas_need_deterministic(const GraphData& graph) {
  return has_several_ranks(graph) && calls_cudnn_on_whole_values(graph, {});
}

}  // namespace plait::internal
