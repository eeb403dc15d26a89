// Who makes and who reads each value of a graph.
#pragma once

#include <vector>

#include "plait/graph/ir.h"

namespace plait::internal {

inline bool only_rearranges(Op op) { return op == Op::reshape || op == Op::transpose; }

class DefUse {
 public:
  // `graph` must outlive it.
  explicit DefUse(const GraphData& graph) : graph_(graph), values_(graph.types.size()) {
    for (const NamedValue& output : graph.outputs) ++values_[output.value].uses;
    for (const Node& node : graph.nodes) {
      for (const ValueId result : node.results) values_[result].producer = &node;
      for (const ValueId operand : node.operands) {
        values_[operand].last_reader = &node;
        ++values_[operand].uses;
      }
    }
  }

  const GraphData& graph() const { return graph_; }
  const TensorType& type(ValueId value) const { return graph_.types[value]; }

  // Null for an input.
  const Node* producer(ValueId value) const { return values_[value].producer; }
  // Null unless it is of this op.
  const Node* producer(ValueId value, Op op) const {
    return producer(value) != nullptr && producer(value)->op == op ? producer(value) : nullptr;
  }
  // The node that reads the value if that is its only use. Otherwise null, as for an output.
  const Node* sole_reader(ValueId value) const {
    return values_[value].uses == 1 ? values_[value].last_reader : nullptr;
  }
  bool is_read_after(ValueId value, const Node& node) const {
    return values_[value].last_reader != nullptr && values_[value].last_reader > &node;
  }

  // The value that `value` is a reshape or transpose of, through any number of them, or the first
  // on the way there that `ends_the_search`.
  template <class Predicate>
  ValueId root_of(ValueId value, const Predicate& ends_the_search) const {
    while (producer(value) != nullptr && !ends_the_search(value) &&
           only_rearranges(producer(value)->op)) {
      value = producer(value)->operands[0];
    }
    return value;
  }

 private:
  struct Links {
    const Node* producer = nullptr;
    const Node* last_reader = nullptr;
    int uses = 0;
  };

  const GraphData& graph_;
  std::vector<Links> values_;
};

}  // namespace plait::internal
