// The forward sweep behind jvp and jacfwd.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "plait/graph/ir.h"
#include "plait/rewrite/autodiff/rules/jvp_rules.h"
#include "plait/trace/replayer.h"
#include "plait/trace/trace.h"

namespace plait::internal {

// Copies a graph into a trace that is open while this lives. Each node's tangents follow it at
// once, so that a value need not outlive its readers. Inputs and outputs go by position.
class ForwardMode {
 public:
  // `graph` must outlive this. Each float input in `wrt` gets a further input "tangent.<input>".
  ForwardMode(const GraphData& graph, const std::vector<size_t>& wrt);

  Tensors outputs() const { return values_.outputs(); }
  const Tangent& tangent(size_t output) const { return tangents_[graph_.outputs[output].value]; }
  // The tangent, with a symbolic zero written out.
  Tensor dense_tangent(size_t output) const;

  // The values and the tangents, dead ones included. Ends recording.
  GraphData joint_graph(const Tensors& outputs, const std::vector<std::string>& names);

 private:
  void copy(NodeId id);
  bool has_tangents(const Node& node) const;
  JvpSite site_of(const Node& node) const;
  void differentiate(NodeId id);

  const GraphData& graph_;
  Trace trace_{Trace::Kind::root};
  Replayer values_;
  std::vector<NodeId> producers_;
  Tangents tangents_;  // by value
};

}  // namespace plait::internal
