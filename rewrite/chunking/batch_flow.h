// Follows an axis through a graph, to find the nodes that can take a part of it at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "plait/graph/ir.h"
#include "plait/rewrite/sharding/splits.h"

namespace plait::internal {

// Who makes and who reads each value.
struct FlowLinks {
  explicit FlowLinks(const GraphData& of);

  const Node* producer(ValueId value) const {
    return producers[value] == kNoNode ? nullptr : &graph.nodes[producers[value]];
  }

  const GraphData& graph;
  std::vector<NodeId> producers;
  std::vector<std::vector<NodeId>> readers;
  std::vector<int> reads;  // by nodes and outputs
  // Whether a few ops make the value from no input. Equal ones are merged whatever their axes stand
  // for, so they lead nowhere.
  std::vector<bool> is_generated;
};

// Each position on the axis is an example, and stands for a rank in a Cut.
struct BatchFlow {
  int64_t size = 0;
  std::map<NodeId, Split> splits;
  std::map<ValueId, Cut> cuts;  // of the values that a split node gives in parts
  // Of these a part gives a term. A node that only adds or moves terms has a split without cuts.
  std::set<ValueId> terms;
  std::map<NodeId, std::shared_ptr<const BatchFlow>> bodies;  // of the split scans

  // Whether operand `index` of a split node is made in just the parts that the node takes.
  bool takes_as_made(const GraphData& graph, NodeId id, size_t index) const;
};

// `reached` gets every value that has the axis, and where.
BatchFlow follow_axis(const FlowLinks& links, ValueId value, int64_t axis,
                      std::map<ValueId, Cut>& reached);

}  // namespace plait::internal
