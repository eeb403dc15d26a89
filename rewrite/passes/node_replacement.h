// Puts new nodes in the place of old ones.
#pragma once

#include <functional>
#include <string>

#include "plait/graph/ir.h"
#include "plait/trace/replayer.h"

namespace plait::internal {

// Records and returns a node's new results, of the same types, or returns none to keep it.
using ReplacementRule = std::function<Tensors(const Node& node, const Replayer& values)>;

// Applies the rule to each node in order, but not within subgraphs.
GraphData replace_nodes(const GraphData& graph, const ReplacementRule& rule);

// The rest builds on that for users' passes and patterns, whose code may fail or change its mind.

// New tensors for some results of one node. With no `values`, the node is kept.
struct Replacement {
  ValueIds values;
  Tensors tensors;
  bool pinned = false;                     // even if the node is not
  std::vector<NodeId> earlier_nodes = {};  // those that go with it
};

// Called for each node in order, in a trace of its own, with the tensors of all earlier values.
using NodeReplacer = std::function<Replacement(NodeId id, const Replayer& earlier)>;

// Gets a graph or a subgraph, and for each replacement in it the nodes that went.
using ReplacementObserver =
    std::function<void(const GraphData&, const std::vector<std::vector<NodeId>>&)>;

// Asks `replacer_for` for the replacer of `graph`, and first for that of each of its subgraphs.
// The new nodes get the pin and the provenance of the node they replace. Dead nodes are dropped.
Graph replace_nodes(const Graph& graph, const std::string& pass,
                    const std::function<NodeReplacer(const Graph&)>& replacer_for,
                    const ReplacementObserver& observer = {});

}  // namespace plait::internal
