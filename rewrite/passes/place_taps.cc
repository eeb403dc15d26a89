#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <set>

#include "plait/graph/core/fail.h"
#include "plait/graph/policy_keys.h"
#include "plait/rewrite/passes/taps.h"
#include "plait/rewrite/passes/value_names.h"

namespace plait {
namespace internal {
namespace {

constexpr const char* kName = "tap";

// Puts a tap after each of `values`, which its readers then read.
GraphData with_taps(GraphData graph, const std::set<ValueId>& values, const std::string& name) {
  const size_t slash = name.rfind('/');
  const bool has_scope = slash != std::string::npos && slash + 1 < name.size();
  std::map<ValueId, ValueId> tapped;
  const auto add_tap = [&](ValueId value, Provenance provenance) {
    if (!values.contains(value)) return;
    provenance = {provenance.file, provenance.line, has_scope ? name.substr(0, slash) : "", kName};
    tapped[value] = graph
                        .add_node({.op = Op::tap,
                                   .operands = {value},
                                   .attributes = {{"name", name.substr(has_scope ? slash + 1 : 0)}},
                                   .provenance = provenance})
                        .results[0];
  };
  const auto redirect = [&](ValueId& value) {
    if (tapped.contains(value)) value = tapped[value];
  };
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (const NamedValue& input : graph.inputs) add_tap(input.value, {});
  std::vector<NodeId> new_ids;
  for (Node& node : nodes) {
    std::ranges::for_each(node.operands, redirect);
    NodeId& forward = node.provenance.forward;
    if (forward != kNoNode) forward = new_ids[forward];
    new_ids.push_back(static_cast<NodeId>(graph.nodes.size()));
    graph.nodes.push_back(node);
    for (const ValueId result : node.results) add_tap(result, node.provenance);
  }
  for (NamedValue& output : graph.outputs) redirect(output.value);
  const std::vector<bool> all(graph.nodes.size(), true);
  return compacted(std::move(graph), all);
}

bool is_backward(const Node& node) {
  return node.provenance.forward != kNoNode || node.provenance.made_by == "grad";
}

// Counts the taps in `count`.
GraphData with_taps_leaving(GraphData graph, const std::string& place, int64_t& count) {
  const auto is_there = [&](const Node& node) {
    return is_within_scope(node.provenance.scope, place) || line_place(node.provenance) == place;
  };
  std::set<ValueId> made;
  std::set<ValueId> leaving;
  for (Node& node : graph.nodes) {
    if (is_backward(node) || node.operands.empty()) continue;
    if (node.op == Op::tap ? made.contains(node.operands[0]) : is_there(node)) {
      made.insert(node.results.begin(), node.results.end());
      continue;
    }
    for (const ValueId operand : node.operands) {
      if (made.contains(operand)) leaving.insert(operand);
    }
    if (node.attributes.find("body") == nullptr) continue;
    const GraphData& body = node.attributes.graph("body").data();
    node.attributes.set("body", Graph(with_taps_leaving(body, place, count)));
  }
  for (const NamedValue& output : graph.outputs) {
    if (made.contains(output.value)) leaving.insert(output.value);
  }
  count += std::ssize(leaving);
  return with_taps(std::move(graph), leaving, place);
}

Graph place_taps(GraphData graph, const std::vector<std::string>& places) {
  if (places.empty()) fail("tap: no place is given.");
  const std::set<std::string> scopes = scopes_of(graph);
  std::set<std::string> lines;
  for_each_node(graph, [&](const Node& node) { lines.insert(line_place(node.provenance)); });
  // From the last value to the first, since a tap changes the numbers after it.
  std::map<ValueId, std::string, std::greater<>> values;
  std::set<std::string> regions;
  for (const std::string& place : places) {
    if (place.empty()) fail("tap: a place is empty.");
    std::vector<std::string> found;
    std::ranges::copy_if(scopes, std::back_inserter(found), [&](const std::string& scope) {
      return scope == place || fnmatch(place.c_str(), scope.c_str(), FNM_PATHNAME) == 0;
    });
    if (lines.contains(place)) found = {place};
    regions.insert(found.begin(), found.end());
    if (!found.empty()) continue;
    if (!place.starts_with('%') && !find_value(graph, place)) check_scope(kName, place, scopes);
    values[value_named(kName, graph, place)] = place;
  }
  for (const auto& [value, name] : values) graph = with_taps(std::move(graph), {value}, name);
  for (const std::string& region : regions) {
    int64_t count = 0;
    graph = with_taps_leaving(std::move(graph), region, count);
    if (count == 0 && std::ranges::count(places, region) > 0) {
      fail("tap: no value leaves the forward nodes of '", region, "'.");
    }
  }
  graph.transforms.emplace_back(kName);
  return finish_pass(std::move(graph), kName);
}

}  // namespace
}  // namespace internal

absl::StatusOr<Graph> tap(const Graph& graph, const std::vector<std::string>& places) {
  return internal::guarded([&] { return internal::place_taps(graph.data(), places); });
}

}  // namespace plait
