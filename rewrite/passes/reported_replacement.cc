#include "plait/rewrite/passes/reported_replacement.h"

#include <algorithm>
#include <ranges>

#include "plait/rewrite/passes/pass.h"

namespace plait::internal {
namespace {

// The nodes that a backward pass in the graph went through. A rule such as that of `add` records
// nothing, so a node also counts if it lies between an input and one whose rule did.
std::vector<bool> find_differentiated(const GraphData& graph) {
  std::vector<bool> nodes(graph.nodes.size());
  std::vector<bool> varies(graph.types.size());
  for (const NamedValue& input : graph.inputs) varies[input.value] = true;
  for (const Node& node : graph.nodes) {
    if (node.provenance.forward != kNoNode) nodes[node.provenance.forward] = true;
    const auto moves = [&](ValueId value) {
      return varies[value] && is_float(graph.types[value].dtype);
    };
    const bool passes_on =
        !info(node.op).has(Trait::flat) && std::ranges::any_of(node.operands, moves);
    for (const ValueId result : node.results) varies[result] = passes_on;
  }
  std::vector<bool> has_cotangent(graph.types.size());
  for (size_t id = graph.nodes.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    const auto carries = [&](ValueId value) { return has_cotangent[value] && varies[value]; };
    nodes[id] = nodes[id] || std::ranges::any_of(node.results, carries);
    if (!nodes[id]) continue;
    for (const ValueId operand : node.operands) has_cotangent[operand] = true;
  }
  return nodes;
}

}  // namespace

Graph replace_and_report(const Graph& graph, const std::string& pass,
                         const std::function<NodeReplacer(const Graph&)>& replacer_for) {
  int64_t matches = 0;
  int64_t stale = 0;
  std::string first;
  const auto count = [&](const GraphData& part, const std::vector<std::vector<NodeId>>& replaced) {
    matches += std::ssize(replaced);
    const std::vector<bool> differentiated = find_differentiated(part);
    for (const std::vector<NodeId>& nodes : replaced) {
      const auto found = std::ranges::find_if(nodes, [&](NodeId id) { return differentiated[id]; });
      if (found == nodes.end() || stale++ > 0) continue;
      const Node& node = part.nodes[*found];
      first = absl::StrCat(location_prefix(node.provenance), pass, ": it replaced ",
                           info(node.op).name);
    }
  };
  Graph result = replace_nodes(graph, pass, replacer_for, count);
  PassReport report = {.matches = matches};
  if (stale > 0) {
    report.warnings.push_back(
        absl::StrCat(first, ", whose derivative stays in the graph",
                     stale > 1 ? absl::StrCat(", as in ", stale - 1, " more of its matches") : "",
                     ". The gradients do not follow the replacement: apply the pass before grad."));
  }
  add_to_report(report);
  return result;
}

}  // namespace plait::internal
