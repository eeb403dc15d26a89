// Laying a pattern over a graph, from the pattern's one output back to its inputs.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "plait/graph/ir.h"

namespace plait::internal {

// A graph, and for each value the node that defines it.
struct LinkedGraph {
  explicit LinkedGraph(const Graph& linked) : graph(linked), producers(find_producers(data())) {}

  const GraphData& data() const { return graph.data(); }
  // Null for an input.
  const Node* producer(ValueId value) const;
  bool is_promoted(ValueId value) const;

  Graph graph;
  std::vector<NodeId> producers;
};

struct Match {
  ValueIds inputs;            // the graph's value for each input of the pattern
  std::vector<NodeId> nodes;  // the graph's nodes under the pattern's, in order, each once
};

enum class Likeness : uint8_t {
  ops,    // the same ops, less the casts of promotion: what stays the same for other types
  exact,  // the same nodes, types and attributes, whatever their pins
};

// Calls `accept` for each way in which `pattern` gives the value `result` of `graph`, until it
// returns true, and says whether it did. The operands of commutative ops may be swapped. Every
// input of `pattern` must lead to its output.
bool find_match(const LinkedGraph& pattern, const LinkedGraph& graph, ValueId result,
                Likeness likeness, const std::function<bool(const Match&)>& accept);

}  // namespace plait::internal
