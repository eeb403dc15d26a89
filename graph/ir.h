// What a Graph holds.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "plait/graph/attributes.h"
#include "plait/graph/core/type.h"
#include "plait/graph/graph.h"
#include "plait/graph/op.h"

namespace plait::internal {

using ValueId = int32_t;
using NodeId = int32_t;
using ValueIds = std::vector<ValueId>;

inline constexpr NodeId kNoNode = -1;
// Subgraphs are walked by recursion, so neither a file nor a function decides how deep that goes.
inline constexpr int kMaxGraphDepth = 64;

// Where a node came from. None of it affects what the node computes.
struct Provenance {
  std::string file;  // the user's source
  int32_t line = 0;
  std::string scope;         // "block3/attention"
  std::string made_by;       // the rewrite that made it, or empty
  NodeId forward = kNoNode;  // for a backward node, the earlier node that it differentiates

  bool operator==(const Provenance&) const = default;
};

// "model.cc:42, in block3: ", less what is unknown.
std::string location_prefix(const Provenance& provenance);

// "block3/attention" and "block3" for the former.
std::vector<std::string> enclosing_scopes(std::string scope);
bool is_within_scope(const std::string& scope, const std::string& outer);

struct Node {
  Op op = Op::constant;
  ValueIds operands;
  ValueIds results;
  Attributes attributes;
  // An autocast scope decided this node's types, so no outer scope may change them.
  bool pinned = false;
  Provenance provenance;
};

struct NamedValue {
  std::string name;
  ValueId value = 0;
};

// Values are numbered in order of definition: the inputs, then each node's results.
struct GraphData {
  Types types;  // by value
  std::vector<NamedValue> inputs;
  std::vector<Node> nodes;
  std::vector<NamedValue> outputs;
  std::vector<std::string> transforms;  // the rewrites applied so far, first to last
  std::map<std::string, Role> roles;    // by name, of the inputs that are not data

  Types types_of(const ValueIds& values) const;
  Role role(const std::string& input) const;
  void set_role(const std::string& input, Role role);
  // For a graph that was made from `source`: takes its transforms, and the roles of its inputs.
  void inherit_from(const GraphData& source);

  // While a graph is built, inputs may follow nodes. `compacted` restores the numbering.
  ValueId add_input(std::string name, TensorType type);
  // Infers the result types and fills in `node.results`.
  const Node& add_node(Node node);
};

// For each value the node that defines it, or kNoNode for an input.
std::vector<NodeId> find_producers(const GraphData& graph);

// For each node, whether an output depends on it.
std::vector<bool> find_live_nodes(const GraphData& graph);

// The name of the input that `value` is, or is a view or a cast of. Otherwise null.
const std::string* find_input_behind(const GraphData& graph, const std::vector<NodeId>& producers,
                                     ValueId value);

// Visits each node after those of its subgraphs.
void for_each_node(const GraphData& graph, const std::function<void(const Node&)>& visit);

// All that hold a node, in subgraphs too.
std::set<std::string> scopes_of(const GraphData& graph);
// Fails in the name of `caller`, and suggests the nearest, unless `scope` is one of `scopes`.
void check_scope(const char* caller, const std::string& scope, const std::set<std::string>& scopes);

// The nodes that the outputs need, each after its operands' producers, in an order that only the
// flow of data decides. The order of recording is the compiler's choice in `f(g(x), h(x))`.
std::vector<NodeId> canonical_order(const GraphData& graph);

// The graph with only the nodes marked in `keep`, which must include all that those and the
// outputs read, and with its values numbered in order.
GraphData compacted(GraphData graph, const std::vector<bool>& keep);
GraphData without_dead_nodes(GraphData graph);

// Equal node for node, ignoring names, roles, provenance and the list of transforms.
bool same_nodes(const GraphData& a, const GraphData& b);

// `verify`, throwing. A lowered graph may have attributes that only the planner sets.
void check_graph(const GraphData& graph, bool is_lowered = false);
// The part of that which concerns roles.
void check_roles(const GraphData& graph);

// Wraps the result of the rewrite `pass`. If that is malformed, the failure names the pass.
Graph finish_pass(GraphData graph, const std::string& pass);

}  // namespace plait::internal
