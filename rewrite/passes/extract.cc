#include "plait/rewrite/passes/extract.h"

#include <algorithm>
#include <map>
#include <set>

#include "plait/graph/core/fail.h"
#include "plait/rewrite/autodiff/differentiated_inputs.h"
#include "plait/rewrite/passes/excerpt.h"
#include "plait/rewrite/passes/value_names.h"

namespace plait {
namespace internal {
namespace {

constexpr const char* kName = "extract";

ValueIds values_read_by_the_rest(const GraphData& graph, const std::vector<bool>& keep) {
  const std::vector<NodeId> producers = find_producers(graph);
  std::set<ValueId> read;
  for (const NamedValue& output : graph.outputs) read.insert(output.value);
  for (size_t id = 0; id < keep.size(); ++id) {
    if (!keep[id]) read.insert(graph.nodes[id].operands.begin(), graph.nodes[id].operands.end());
  }
  std::erase_if(read, [&](ValueId value) {
    const NodeId id = producers[value];
    return id == kNoNode || !keep[id] || graph.nodes[id].operands.empty();
  });
  return {read.begin(), read.end()};
}

std::vector<NamedValue> with_names(const ValueIds& values, const GraphData& graph) {
  std::map<ValueId, std::string> known;
  for (const auto* list : {&graph.inputs, &graph.outputs}) {
    for (const auto& [name, value] : *list) known.emplace(value, name);
  }
  UniqueNames unique;
  std::vector<NamedValue> named;
  for (const ValueId value : values) {
    named.push_back(
        {unique.claim(known.contains(value) ? known[value] : absl::StrCat("v", value)), value});
  }
  return named;
}

ValueIds values_named(const GraphData& graph, const std::vector<std::string>& names) {
  ValueIds values;
  for (const std::string& name : names) values.push_back(value_named(kName, graph, name));
  return values;
}

// Not those that give one of the values, though they may depend on another.
std::vector<bool> nodes_after(const GraphData& graph, const ValueIds& values) {
  std::vector<bool> reached(graph.types.size());
  for (const ValueId value : values) reached[value] = true;
  const auto is_reached = [&](ValueId value) { return reached[value]; };
  std::vector<bool> nodes;
  for (const Node& node : graph.nodes) {
    nodes.push_back(std::ranges::any_of(node.operands, is_reached) &&
                    std::ranges::none_of(node.results, is_reached));
    if (!nodes.back()) continue;
    for (const ValueId result : node.results) reached[result] = true;
  }
  return nodes;
}

}  // namespace

Excerpt cut_out(const GraphData& graph, std::vector<bool> keep, ValueIds outputs) {
  if (outputs.empty()) outputs = values_read_by_the_rest(graph, keep);
  std::set<ValueId> needed(outputs.begin(), outputs.end());
  for (size_t id = keep.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    const auto is_needed = [&](ValueId value) { return needed.contains(value); };
    keep[id] = (keep[id] || node.operands.empty()) && std::ranges::any_of(node.results, is_needed);
    if (!keep[id]) continue;
    for (const ValueId result : node.results) needed.erase(result);
    needed.insert(node.operands.begin(), node.operands.end());
  }
  const ValueIds inputs(needed.begin(), needed.end());
  GraphData part = graph;
  part.inputs = with_names(inputs, graph);
  part.outputs = with_names(outputs, graph);
  part.inherit_from(graph);
  return {finish_pass(compacted(std::move(part), keep), kName), inputs};
}

Excerpt cut_out(const GraphData& graph, const ExtractOptions& options) {
  if (options.scope.empty() && options.from.empty() && options.to.empty()) {
    fail("extract: give a scope, or values to start from or to end at.");
  }
  if (!options.scope.empty()) check_scope(kName, options.scope, scopes_of(graph));
  std::vector<bool> keep = options.from.empty()
                               ? std::vector(graph.nodes.size(), true)
                               : nodes_after(graph, values_named(graph, options.from));
  for (size_t id = 0; id < keep.size(); ++id) {
    keep[id] = keep[id] && is_within_scope(graph.nodes[id].provenance.scope, options.scope);
  }
  const ValueIds outputs = values_named(graph, options.to);
  const std::vector<NodeId> producers = find_producers(graph);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (producers[outputs[i]] != kNoNode && keep[producers[outputs[i]]]) continue;
    fail("extract: '", options.to[i], "' is not computed in the chosen part of the graph.");
  }
  Excerpt excerpt = cut_out(graph, std::move(keep), outputs);
  if (excerpt.graph.num_nodes() == 0) {
    fail(
        "extract: that leaves no node that anything reads.\nThe nodes of a loop, a branch or a "
        "call can be taken only together.");
  }
  return excerpt;
}

Graph with_outputs(GraphData graph, const ValueIds& values) {
  graph.outputs = with_names(values, graph);
  return Graph(without_dead_nodes(std::move(graph)));
}

}  // namespace internal

absl::StatusOr<Graph> extract(const Graph& graph, const ExtractOptions& options) {
  return internal::guarded([&] { return internal::cut_out(graph.data(), options).graph; });
}

}  // namespace plait
