#include "plait/rewrite/subgraphs/graph_edits.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

namespace plait::internal {

void rebuild_nodes(GraphData& graph, const std::function<void(NodeId old_id, Node node)>& add) {
  std::vector<NodeId> new_ids;
  for (Node& node : std::exchange(graph.nodes, {})) {
    NodeId& forward = node.provenance.forward;
    if (forward != kNoNode) forward = new_ids[forward];
    add(static_cast<NodeId>(new_ids.size()), std::move(node));
    new_ids.push_back(static_cast<NodeId>(graph.nodes.size() - 1));
  }
}

void renumber_names(GraphData& subgraph) {
  size_t position = 0;
  for (NamedValue& input : subgraph.inputs) input.name = absl::StrCat("in", position++);
  position = 0;
  for (NamedValue& output : subgraph.outputs) output.name = absl::StrCat("out", position++);
}

}  // namespace plait::internal
