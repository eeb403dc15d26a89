// What the passes over graphs are written with.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "plait/exec/plan/ir/draft.h"
#include "plait/graph/custom_signature.h"
#include "plait/rewrite/passes/node_replacement.h"

namespace plait::internal {

// Replaces each node of these ops by what `rule(node, operands, first result's type)` records. It
// returns no tensors to keep the node.
template <class Rule>
GraphData replace_ops(GraphData graph, std::initializer_list<Op> ops, const Rule& rule) {
  const auto matches = [&](const Node& node) { return std::ranges::count(ops, node.op) > 0; };
  if (std::ranges::none_of(graph.nodes, matches)) return graph;
  return replace_nodes(graph, [&](const Node& node, const Replayer& values) {
    return matches(node)
               ? rule(node, values.tensors_of(node.operands), graph.types[node.results[0]])
               : Tensors{};
  });
}

// For an Invariant.
template <class Predicate>
void check_nodes(const GraphData& graph, const Predicate& holds) {
  const auto node = std::ranges::find_if_not(graph.nodes, holds);
  if (node != graph.nodes.end()) fail("%", node->results[0], " = ", info(node->op).name, ".");
}

// A cast that is recorded only if it changes the type.
inline Tensor converted(const Tensor& x, DType dtype) {
  return Trace::current().cast_if_needed(x, dtype, kRuleCast);
}

// `x` padded with zeros or cut at the end of `axis`, so that it has `size` elements there.
Tensor with_axis_size(const Tensor& x, int64_t axis, int64_t size);

// Records a call of a kernel in exec/codegen/builtins.
Tensors record_builtin(const std::string& name, const Tensors& operands, const Types& results,
                       const CustomAttributes& attributes);
inline Tensor record_builtin(const std::string& name, const Tensors& operands,
                             const TensorType& result, const CustomAttributes& attributes) {
  return record_builtin(name, operands, Types{result}, attributes)[0];
}

// Whether `lower_sorts_and_scans` takes the node, which is then not decomposed.
bool is_native_sort_or_scan(const GraphData& graph, const Node& node, const Target& target);

// For a convolution without leading axes.
bool suits_depthwise_kernel(const Convolution& call, const Target& target);
Tensor record_depthwise(const Convolution& call, const Tensors& operands, const Target& target);

// Sums a float scatter_add's updates for each element first, in a fixed order. One update then
// carries the sum and the others -0.0, which changes nothing whenever it is added. The result may
// hold composites.
Tensors ordered_scatter(const Node& node, const Replayer& values);

}  // namespace plait::internal
