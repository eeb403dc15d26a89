// Recording a graph again in a wider float type, with a look at each node.
#pragma once

#include <functional>

#include "plait/debug/checks/place.h"
#include "plait/trace/trace.h"

namespace plait::internal {

struct WideNode {
  const Node& node;  // as it is in the narrow graph
  Place place;       // of its first result
  NodeId top;        // the node of the whole graph that it is, or is within
};

// The nodes of calls and of short scans are recorded in line, so that each is seen. A custom call
// keeps its types.
struct Widening {
  DType dtype = f64;
  // Drops users' rules and `stop_gradient`, so that derivatives tell how values really move.
  bool follows_values = false;
  // Gives a node's results, for which it may call `record` on operands of its choice.
  std::function<Tensors(const WideNode&, const Tensors& operands,
                        const std::function<Tensors(const Tensors&)>& record)>
      around = {};

  // Floats that are narrower become `dtype`.
  Tensor widened(const Tensor& tensor) const;
  // Records `graph` in the current trace, and returns its outputs.
  Tensors replay(const Graph& graph, Tensors inputs) const;
};

// A cast that no numerics may skip.
Tensor kept_cast(const Tensor& tensor, DType dtype);

}  // namespace plait::internal
