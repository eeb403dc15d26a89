#include "plait/tests/laws/reach.h"

#include <algorithm>
#include <variant>

namespace plait::test {

std::vector<ReachedNode> nodes_reached_by(const Sample& sample) {
  std::vector<ReachedNode> reached;
  std::vector<Graph> pending = {graph_of(sample)};
  while (!pending.empty()) {
    const internal::GraphData graph = without_dead_nodes(pending.back().data());
    pending.pop_back();
    std::vector<bool> varies(graph.types.size());
    for (const internal::NamedValue& input : graph.inputs) varies[input.value] = true;
    for (const internal::Node& node : graph.nodes) {
      const bool reads_input =
          std::ranges::any_of(node.operands, [&](internal::ValueId id) { return varies[id]; });
      for (const internal::ValueId result : node.results) varies[result] = reads_input;
      if (!reads_input && !node.operands.empty()) continue;
      reached.push_back({node, graph.types_of(node.operands)});
      for (const auto& [name, attribute] : node.attributes) {
        if (const auto* body = std::get_if<Graph>(&attribute)) pending.push_back(*body);
      }
    }
  }
  return reached;
}

std::set<internal::Op> ops_reached_by(const Sample& sample) {
  std::set<internal::Op> ops;
  for (const ReachedNode& reached : nodes_reached_by(sample)) ops.insert(reached.node.op);
  return ops;
}

}  // namespace plait::test
