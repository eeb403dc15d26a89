#include "plait/rewrite/simplify/shared_casts.h"

#include <algorithm>
#include <utility>

#include "plait/rewrite/subgraphs/graph_edits.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

// Adds the casts to `graph`, and makes their results further shared operands of `scan`.
bool hoist_from(GraphData& graph, Node& scan) {
  GraphData body = subgraph_of(scan.attributes);
  const int64_t first = scan.attributes.integer("carries");
  const int64_t last = first + scan.attributes.integer("shared");
  Flags stays(body.nodes.size(), true);
  for (size_t id = 0; id < body.nodes.size(); ++id) {
    Node cast = body.nodes[id];
    if (cast.op != Op::cast) continue;
    const ValueId input = cast.operands[0];  // An input's number is its position.
    const ValueId result = cast.results[0];
    const bool narrows = size_of(body.types[result].dtype) < size_of(body.types[input].dtype);
    if (input < first || input >= last || !narrows) continue;
    cast.operands = {scan.operands[input]};
    cast.provenance.forward = kNoNode;
    scan.operands.insert(scan.operands.begin() + last, graph.add_node(cast).results[0]);
    body.inputs.insert(body.inputs.begin() + last, {"", result});
    stays[id] = false;
  }
  const int64_t hoisted = std::ranges::count(stays, false);
  if (hoisted == 0) return false;
  renumber_names(body);
  scan.attributes.set("body", Graph(compacted(std::move(body), stays)));
  scan.attributes.set("shared", last - first + hoisted);
  return true;
}

}  // namespace

bool hoist_shared_casts(GraphData& graph) {
  bool changed = false;
  rebuild_nodes(graph, [&](NodeId /*id*/, Node node) {
    if (node.op == Op::scan && hoist_from(graph, node)) changed = true;
    graph.nodes.push_back(std::move(node));
  });
  if (changed) graph = without_dead_nodes(std::move(graph));
  return changed;
}

}  // namespace plait::internal
