// Recording a graph's nodes again in the current trace. Every rewriter is built on this.
#pragma once

#include <string>
#include <vector>

#include "plait/graph/ir.h"
#include "plait/trace/trace.h"

namespace plait::internal {

class Replayer {
 public:
  // `graph` must outlive the replayer. An input may have another float type than in `graph`.
  Replayer(const GraphData& graph, const Tensors& inputs);

  // The tensor that stands for a value of the graph.
  Tensor& operator[](ValueId value) { return tensors_[value]; }
  Tensors tensors_of(const ValueIds& values) const;
  Tensors outputs() const;

  // The values that `node` was given before promotion cast them. A rewrite that records the op on
  // these gets the casts back right next to it, where the next replay can derive them again.
  ValueIds operands_before_promotion(const Node& node) const;

  // Records node `id` as if its op were called now: promotion, literals and the current autocast
  // scope apply afresh, unless the node is pinned.
  void replay(NodeId id);
  void replay_all();

  // For a rewrite that records something else in place of node `id`: open this, record, and then
  // `bind` the results.
  Rewriting rewriting(NodeId id, const std::string& made_by = "") const;
  void bind(NodeId id, const Tensors& results);

 private:
  const Node* producer(ValueId value) const;
  ValueId before_promotion(ValueId value) const;
  bool promotion_is_derivable(const Node& node) const;
  Tensors record_again(const Node& node) const;

  const GraphData& graph_;
  std::vector<NodeId> producers_;
  Tensors tensors_;
  std::vector<NodeId> new_nodes_;
};

// Replays all of `graph` and returns its outputs.
Tensors replay_graph(const GraphData& graph, const Tensors& inputs);
// Unlike a replay, this keeps every node as it is.
Tensors inlined(const GraphData& body, const Tensors& operands);

// A new input of the current trace for each input of `graph`.
Tensors add_inputs_of(const GraphData& graph);

std::vector<std::string> names_of(const std::vector<NamedValue>& values);

}  // namespace plait::internal
