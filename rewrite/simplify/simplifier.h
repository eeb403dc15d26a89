// The driver of simplification: one pass that offers each node to a list of rules, and merges what
// is left with an equal earlier node.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "plait/graph/ir.h"

namespace plait::internal {

// A node with one result that is about to be added. Its operands are simplified already.
struct Candidate : Node {
  TensorType type;
};

class Simplifier {
 public:
  // Returns a value of the candidate's type to use in its place, or nothing.
  using Rule = std::optional<ValueId> (*)(Simplifier& graph, const Candidate& node);

  enum class Stage : uint8_t {
    transformable,  // grad, vmap or autocast may follow
    final,          // only execution follows: pins go, and casts merge
  };

  // Leaves the nodes that have become dead.
  static GraphData run(GraphData graph, std::vector<Rule> rules, Stage stage);

  bool is_final() const { return stage_ == Stage::final; }

  // What these two return lasts until the next `replace`.
  const TensorType& type(ValueId value) const { return graph_.types[value]; }
  const Node* producer(ValueId value) const;

  // The producer, if it has this op.
  const Node* producer(ValueId value, Op op) const;
  // The number in every element of `value`, if it is a `full` or a literal.
  std::optional<Scalar> uniform_value(ValueId value) const;

  // Adds another op with the candidate's type, line and pin. The rules apply to it in turn.
  ValueId replace(const Candidate& node, Op op, ValueIds operands, Attributes attributes = {});
  ValueId replace_with_full(const Candidate& node, Scalar value);

 private:
  Simplifier(std::vector<Rule> rules, Stage stage);

  ValueId add_simplified(Candidate node);
  ValueIds add_unless_present(Node node);
  void keep_users_rounding(ValueId value);

  std::vector<Rule> rules_;
  Stage stage_;
  GraphData graph_;
  std::vector<NodeId> producers_;  // by value
  std::unordered_multimap<size_t, NodeId> nodes_by_hash_;
};

}  // namespace plait::internal
