#include "plait/graph/ir.h"

#include <algorithm>
#include <utility>

#include "plait/graph/core/fail.h"
#include "plait/graph/core/interrupt.h"
#include "plait/graph/core/nearest_name.h"

namespace plait::internal {

std::string location_prefix(const Provenance& provenance) {
  std::string scope = provenance.scope.empty() ? "" : "in " + provenance.scope + ": ";
  if (provenance.file.empty()) return scope;
  return absl::StrCat(provenance.file, ":", provenance.line, scope.empty() ? ": " : ", ", scope);
}

std::vector<std::string> enclosing_scopes(std::string scope) {
  std::vector<std::string> scopes;
  while (!scope.empty()) {
    scopes.push_back(scope);
    const size_t slash = scope.rfind('/');
    scope.resize(slash == std::string::npos ? 0 : slash);
  }
  return scopes;
}

bool is_within_scope(const std::string& scope, const std::string& outer) {
  return scope.starts_with(outer) &&
         (outer.empty() || scope.size() == outer.size() || scope[outer.size()] == '/');
}

Types GraphData::types_of(const ValueIds& values) const {
  Types result;
  result.reserve(values.size());
  for (const ValueId value : values) result.push_back(types[value]);
  return result;
}

Role GraphData::role(const std::string& input) const {
  const auto entry = roles.find(input);
  return entry == roles.end() ? Role::data : entry->second;
}

void GraphData::set_role(const std::string& input, Role role) {
  if (role == Role::data) {
    roles.erase(input);
  } else {
    roles[input] = role;
  }
}

void GraphData::inherit_from(const GraphData& source) {
  transforms = source.transforms;
  roles.clear();
  for (const NamedValue& input : inputs) set_role(input.name, source.role(input.name));
}

ValueId GraphData::add_input(std::string name, TensorType type) {
  check_graph_shape(type.shape);
  inputs.push_back({std::move(name), static_cast<ValueId>(types.size())});
  types.push_back(std::move(type));
  return inputs.back().value;
}

const Node& GraphData::add_node(Node node) {
  poll_interrupt();
  node.results.clear();
  for (TensorType& type : infer_types(node.op, types_of(node.operands), node.attributes)) {
    node.results.push_back(static_cast<ValueId>(types.size()));
    types.push_back(std::move(type));
  }
  return nodes.emplace_back(std::move(node));
}

std::vector<NodeId> find_producers(const GraphData& graph) {
  std::vector<NodeId> producers(graph.types.size(), kNoNode);
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    for (const ValueId result : graph.nodes[id].results) producers[result] = id;
  }
  return producers;
}

std::vector<bool> find_live_nodes(const GraphData& graph) {
  std::vector<bool> needed(graph.types.size());
  std::vector<bool> live(graph.nodes.size());
  for (const NamedValue& output : graph.outputs) needed[output.value] = true;
  for (size_t id = graph.nodes.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    live[id] = std::ranges::any_of(node.results, [&](ValueId result) { return needed[result]; });
    if (!live[id]) continue;
    for (const ValueId operand : node.operands) needed[operand] = true;
  }
  return live;
}

const std::string* find_input_behind(const GraphData& graph, const std::vector<NodeId>& producers,
                                     ValueId value) {
  while (producers[value] != kNoNode) {
    const Node& node = graph.nodes[producers[value]];
    const bool is_view = info(node.op).family == Family::view && node.operands.size() == 1;
    if (!is_view && node.op != Op::cast) return nullptr;
    value = node.operands[0];
  }
  return &std::ranges::find(graph.inputs, value, &NamedValue::value)->name;
}

void for_each_node(const GraphData& graph, const std::function<void(const Node&)>& visit) {
  for (const Node& node : graph.nodes) {
    for (const auto& [name, value] : node.attributes) {
      if (const Graph* subgraph = std::get_if<Graph>(&value))
        for_each_node(subgraph->data(), visit);
    }
    visit(node);
  }
}

std::set<std::string> scopes_of(const GraphData& graph) {
  std::set<std::string> scopes;
  for_each_node(graph, [&](const Node& node) {
    if (scopes.contains(node.provenance.scope)) return;
    for (std::string& scope : enclosing_scopes(node.provenance.scope))
      scopes.insert(std::move(scope));
  });
  return scopes;
}

void check_scope(const char* caller, const std::string& scope,
                 const std::set<std::string>& scopes) {
  if (scopes.contains(scope)) return;
  std::string slashed = scope;  // PyTorch writes dots.
  std::ranges::replace(slashed, '.', '/');
  const std::string hint = scopes.contains(slashed)
                               ? " Did you mean '" + slashed + "'?"
                               : did_you_mean(slashed, {scopes.begin(), scopes.end()});
  fail(caller, ": no node is in '", scope, "'.",
       scopes.empty() ? " The graph has no scopes."
       : hint.empty() ? " Its scopes are like '" + *scopes.rbegin() + "'."
                      : hint);
}

std::vector<NodeId> canonical_order(const GraphData& graph) {
  const std::vector<NodeId> producers = find_producers(graph);
  std::vector<bool> seen(graph.nodes.size());
  std::vector<NodeId> order;
  std::vector<std::pair<NodeId, size_t>> path;  // each node with its next operand
  const auto enter = [&](ValueId value) {
    const NodeId id = producers[value];
    if (id == kNoNode || seen[id]) return;
    seen[id] = true;
    path.emplace_back(id, 0);
  };
  for (const NamedValue& output : graph.outputs) {
    enter(output.value);
    while (!path.empty()) {
      auto& [id, next] = path.back();
      if (next < graph.nodes[id].operands.size()) {
        enter(graph.nodes[id].operands[next++]);
      } else {
        order.push_back(id);
        path.pop_back();
      }
    }
  }
  return order;
}

GraphData compacted(GraphData graph, const std::vector<bool>& keep) {
  GraphData result{.transforms = std::move(graph.transforms), .roles = std::move(graph.roles)};
  ValueIds new_value(graph.types.size(), -1);
  std::vector<NodeId> new_node(graph.nodes.size(), kNoNode);
  const auto define = [&](ValueId& value) {
    result.types.push_back(std::move(graph.types[value]));
    new_value[value] = static_cast<ValueId>(result.types.size() - 1);
    value = new_value[value];
  };

  result.inputs = std::move(graph.inputs);
  for (NamedValue& input : result.inputs) define(input.value);
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    if (!keep[id]) continue;
    new_node[id] = static_cast<NodeId>(result.nodes.size());
    Node& node = result.nodes.emplace_back(std::move(graph.nodes[id]));
    for (ValueId& operand : node.operands) operand = new_value[operand];
    for (ValueId& value : node.results) define(value);
    NodeId& forward = node.provenance.forward;
    if (forward != kNoNode) forward = new_node[forward];
  }
  result.outputs = std::move(graph.outputs);
  for (NamedValue& output : result.outputs) output.value = new_value[output.value];
  return result;
}

GraphData without_dead_nodes(GraphData graph) {
  const std::vector<bool> live = find_live_nodes(graph);
  return compacted(std::move(graph), live);
}

bool same_nodes(const GraphData& a, const GraphData& b) {
  const auto same_node = [](const Node& x, const Node& y) {
    return x.op == y.op && x.operands == y.operands && x.pinned == y.pinned &&
           x.attributes == y.attributes;
  };
  return &a == &b ||
         (a.types == b.types && a.inputs.size() == b.inputs.size() &&
          std::ranges::equal(a.outputs, b.outputs, {}, &NamedValue::value, &NamedValue::value) &&
          std::ranges::equal(a.nodes, b.nodes, same_node));
}

Graph finish_pass(GraphData graph, const std::string& pass) {
  try {
    check_graph(graph);
  } catch (const Error& error) {
    fail_internal(pass, " made a malformed graph: ", error.what());
  }
  return Graph(std::move(graph));
}

}  // namespace plait::internal
