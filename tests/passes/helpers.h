// What the tests of passes share.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "plait/plait.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"
#include "plait/tests/support/graphs.h"

namespace plait::test {

using Tensors = std::vector<Tensor>;

inline TensorType vector_type(DType dtype = f32) { return {dtype, {3}}; }

// The inputs are called "x.0", "x.1" and so on.
inline Graph traced(const std::function<Tensor(const Tensors&)>& fn,
                    const std::vector<TensorType>& types = {vector_type()}) {
  return value_of(capture(fn, named("x", types)));
}

// The ops of the graph's own nodes, with spaces between them.
inline std::string ops_of(const Graph& graph) {
  std::string ops;
  for (const NodeView& node : GraphView(graph).nodes()) ops += (ops.empty() ? "" : " ") + node.op();
  return ops;
}

inline Graph body_of(const Graph& graph) {
  return GraphView(graph).nodes().back().subgraphs().at("body");
}

}  // namespace plait::test
