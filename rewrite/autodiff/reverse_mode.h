// The backward sweep behind grad and vjp.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "plait/graph/ir.h"
#include "plait/rewrite/autodiff/cotangent_sum.h"
#include "plait/rewrite/autodiff/rules/vjp_rules.h"
#include "plait/trace/trace.h"

namespace plait::internal {

// Appends a backward pass to a copy of a graph, in a trace that is open while this lives. Seed some
// outputs, `sweep`, and read the inputs' cotangents. Inputs and outputs go by position.
class ReverseMode {
 public:
  // `graph` must outlive this. `wrt` holds the float inputs whose cotangents are wanted.
  ReverseMode(const GraphData& graph, const std::vector<size_t>& wrt);

  void seed_with_one(size_t output);
  void seed_with_new_input(size_t output, std::string name);
  void sweep();

  const Tensor& output(size_t position) const { return values_[graph_.outputs[position].value]; }
  const Cotangent& cotangent(size_t input) const { return cotangents_[graph_.inputs[input].value]; }
  const Cotangent& cotangent_of_output(size_t position) const {
    return cotangents_[graph_.outputs[position].value];
  }
  // The cotangent, with a symbolic zero written out.
  Tensor gradient(size_t input) const;

  // Both passes, with the forward nodes and values numbered as before, though a scan may have
  // gained results. It is still to be compacted.
  GraphData joint_graph(const Tensors& outputs, const std::vector<std::string>& names);

 private:
  Rewriting at_definition(ValueId value) const;
  VjpSite site_of(NodeId id) const;
  void differentiate(NodeId id);
  void accumulate(ValueId value, const Tensor& term);

  const GraphData& graph_;
  Trace trace_{Trace::Kind::root};
  Tensors values_;
  std::vector<NodeId> producers_;
  std::vector<bool> active_;  // by value: whether it is a float that depends on an input in `wrt`
  std::vector<CotangentSum> sums_;  // by value
  Cotangents cotangents_;           // by value, once the sweep has reached it
};

}  // namespace plait::internal
