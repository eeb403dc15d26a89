#include "plait/rewrite/simplify/simplifier.h"

#include <string>
#include <utility>

#include "absl/hash/hash.h"

namespace plait::internal {
namespace {

// A cast's reason does not change what it computes.
size_t hash_of(const Node& node) {
  return absl::HashOf(node.op, node.operands, node.op == Op::cast ? 0 : node.attributes.hash());
}

bool compute_the_same(const Node& a, const Node& b) {
  if (a.op != b.op || a.operands != b.operands || a.pinned != b.pinned) return false;
  return a.op == Op::cast ? a.attributes.dtype("dtype") == b.attributes.dtype("dtype")
                          : a.attributes == b.attributes;
}

bool is_users_cast(const Node& node) {
  return node.op == Op::cast && node.attributes.text("reason") == kUserCast;
}

}  // namespace

Simplifier::Simplifier(std::vector<Rule> rules, Stage stage)
    : rules_(std::move(rules)), stage_(stage) {}

GraphData Simplifier::run(GraphData graph, std::vector<Rule> rules, Stage stage) {
  Simplifier simplifier(std::move(rules), stage);
  GraphData& result = simplifier.graph_;
  ValueIds new_value(graph.types.size());
  std::vector<NodeId> new_node;
  for (const auto& [name, value] : graph.inputs) {
    new_value[value] = result.add_input(name, graph.types[value]);
  }
  simplifier.producers_.assign(result.types.size(), kNoNode);

  for (Node& node : graph.nodes) {
    for (ValueId& operand : node.operands) operand = new_value[operand];
    NodeId& forward = node.provenance.forward;
    if (forward != kNoNode) forward = new_node[forward];
    if (simplifier.is_final()) node.pinned = false;
    const bool rounds_for_user = is_users_cast(node);
    const ValueIds before = node.results;
    const ValueIds after =
        before.size() == 1
            ? ValueIds{simplifier.add_simplified({std::move(node), graph.types[before[0]]})}
            : simplifier.add_unless_present(std::move(node));
    if (rounds_for_user) simplifier.keep_users_rounding(after[0]);
    for (size_t i = 0; i < before.size(); ++i) new_value[before[i]] = after[i];
    new_node.push_back(simplifier.producers_[after[0]]);
  }

  result.outputs = std::move(graph.outputs);
  for (NamedValue& output : result.outputs) output.value = new_value[output.value];
  result.inherit_from(graph);
  return std::move(result);
}

const Node* Simplifier::producer(ValueId value) const {
  return producers_[value] == kNoNode ? nullptr : &graph_.nodes[producers_[value]];
}

const Node* Simplifier::producer(ValueId value, Op op) const {
  const Node* node = producer(value);
  return node != nullptr && node->op == op ? node : nullptr;
}

std::optional<Scalar> Simplifier::uniform_value(ValueId value) const {
  const Node* node = producer(value);
  if (node == nullptr || (node->op != Op::full && node->op != Op::literal)) return std::nullopt;
  return node->attributes.scalar("value");
}

ValueId Simplifier::replace(const Candidate& node, Op op, ValueIds operands,
                            Attributes attributes) {
  const bool pinned = node.pinned && !operands.empty();
  return add_simplified({{.op = op,
                          .operands = std::move(operands),
                          .attributes = std::move(attributes),
                          .pinned = pinned,
                          .provenance = node.provenance},
                         node.type});
}

ValueId Simplifier::replace_with_full(const Candidate& node, Scalar value) {
  return replace(
      node, Op::full, {},
      {{"dtype", node.type.dtype}, {"shape", node.type.shape}, {"value", to_attribute(value)}});
}

ValueId Simplifier::add_simplified(Candidate node) {
  for (const Rule rule : rules_) {
    if (const std::optional<ValueId> value = rule(*this, node)) return *value;
  }
  return add_unless_present(std::move(static_cast<Node&>(node)))[0];
}

ValueIds Simplifier::add_unless_present(Node node) {
  const auto id = static_cast<NodeId>(graph_.nodes.size());
  // The derivative of a merged cast would sum its readers' cotangents in the narrow type.
  if (node.op != Op::cast || is_final()) {
    const size_t hash = hash_of(node);
    for (auto [entry, end] = nodes_by_hash_.equal_range(hash); entry != end; ++entry) {
      const Node& earlier = graph_.nodes[entry->second];
      if (compute_the_same(earlier, node)) return earlier.results;
    }
    nodes_by_hash_.emplace(hash, id);
  }
  const Node& added = graph_.add_node(std::move(node));
  producers_.resize(graph_.types.size(), id);
  return added.results;
}

// A cast that has come to stand for a user's cast must be kept like one.
void Simplifier::keep_users_rounding(ValueId value) {
  if (producer(value, Op::cast) == nullptr) return;
  graph_.nodes[producers_[value]].attributes.set("reason", std::string(kUserCast));
}

}  // namespace plait::internal
