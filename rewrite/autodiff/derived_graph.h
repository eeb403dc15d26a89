// Small graphs that a rule derives on the side, and then replays into the current trace.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plait/graph/ir.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {

// With gaps for symbolic zeros.
using SparseTensors = std::vector<std::optional<Tensor>>;

// The graph of `body`, whose nodes stand in for `node`, as the rewrite `made_by` makes them.
GraphData scratch_graph(const Node& node, const std::string& made_by, const Types& inputs,
                        const Body& body);
// That of the decomposition of `node`, for operands of these types.
GraphData decomposition_graph(const Node& node, const std::string& made_by, const Types& operands);

// A graph without dead code, which leaves out the outputs that are symbolic zeros.
struct SparseGraph {
  GraphData graph;
  Flags has_output;

  // An input that the graph does not read may be an empty Tensor.
  SparseTensors replay(const Tensors& inputs) const;
};

// From the inputs of `graph`, and then the tangents of the `moving` ones, to each output's tangent.
SparseGraph pushforward_of(const GraphData& graph, const Flags& moving);
// The same, and then the outputs themselves.
SparseGraph pushforward_and_values_of(const GraphData& graph, const Flags& moving);
// From the inputs, and then the cotangents of the `seeded` outputs, to each input's cotangent.
SparseGraph pullback_of(const GraphData& graph, const Flags& needed, const Flags& seeded);

// These record what a derivative needs of `graph` again. `compile` merges that with the original.
SparseTensors push_forward_through(const GraphData& graph, const Tensors& inputs,
                                   const SparseTensors& tangents);
SparseTensors pull_back_through(const GraphData& graph, const Tensors& inputs, const Flags& needed,
                                const SparseTensors& cotangents);

Flags floats_among(const Tensors& tensors);
// The flagged elements, with zeros like their `primals` in the gaps.
Tensors with_zeros(const SparseTensors& sparse, const Tensors& primals, const Flags& wanted);

}  // namespace plait::internal
