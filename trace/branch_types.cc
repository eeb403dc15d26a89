#include "plait/trace/branch_types.h"

#include <algorithm>
#include <string>
#include <utility>

#include "plait/graph/core/element.h"

namespace plait::internal {
namespace {

Attributes zero_literal(DType dtype) {
  return {{"dtype", dtype}, {"value", to_attribute(convert(0, dtype))}};
}

DType output_dtype(const GraphData& graph, size_t position) {
  return graph.types[graph.outputs[position].value].dtype;
}

ValueId add_like(GraphData& graph, Node like, Op op, ValueIds operands, Attributes attributes) {
  like.op = op;
  like.pinned = like.pinned && !operands.empty();
  like.operands = std::move(operands);
  like.attributes = std::move(attributes);
  return graph.add_node(std::move(like)).results[0];
}

void convert_output(GraphData& graph, size_t position, bool is_weak, DType dtype,
                    const Node& like) {
  ValueId& value = graph.outputs[position].value;
  const TensorType type = graph.types[value];
  if (is_weak) {
    const ValueId zero = add_like(graph, like, Op::literal, {}, zero_literal(dtype));
    value = add_like(graph, like, Op::broadcast, {zero}, {{"shape", type.shape}});
  } else if (type.dtype != dtype) {
    value = add_like(graph, like, Op::cast, {value},
                     {{"dtype", dtype}, {"reason", std::string(kPromotionCast)}});
  }
}

ValueIds outputs_before_promotion(const GraphData& graph) {
  const std::vector<NodeId> producers = find_producers(graph);
  ValueIds values;
  for (const auto& [name, value] : graph.outputs) {
    const Node* node = producers[value] == kNoNode ? nullptr : &graph.nodes[producers[value]];
    const bool promotes = node != nullptr && node->op == Op::cast &&
                          node->attributes.text("reason") == kPromotionCast;
    values.push_back(promotes ? node->operands[0] : value);
  }
  return values;
}

}  // namespace

Tensor weak_zeros(const TensorType& type) {
  Trace& trace = Trace::current();
  const Tensors zero = trace.append(Op::literal, {}, zero_literal(type.dtype));
  return trace.append(Op::broadcast, zero, {{"shape", type.shape}})[0];
}

Flags weak_outputs(const GraphData& branch) {
  Flags is_weak(branch.types.size());
  for (const Node& node : branch.nodes) {
    const ValueId result = node.results[0];
    if (node.op == Op::literal && is_float(branch.types[result].dtype)) {
      is_weak[result] = node.attributes == zero_literal(branch.types[result].dtype);
    } else if (node.op == Op::broadcast || node.op == Op::reshape) {
      is_weak[result] = is_weak[node.operands[0]];
    }
  }
  Flags outputs;
  for (const NamedValue& output : branch.outputs) outputs.push_back(is_weak[output.value]);
  return outputs;
}

void promote_outputs(GraphData& a, GraphData& b, const Node& like) {
  const Flags is_weak_in_a = weak_outputs(a);
  const Flags is_weak_in_b = weak_outputs(b);
  for (size_t i = 0; i < std::min(a.outputs.size(), b.outputs.size()); ++i) {
    const DType of_a = output_dtype(a, i);
    const DType of_b = output_dtype(b, i);
    if (!is_float(of_a) || !is_float(of_b)) continue;
    DType dtype = promote_types(of_a, of_b);
    if (is_weak_in_a[i] != is_weak_in_b[i]) dtype = is_weak_in_a[i] ? of_b : of_a;
    convert_output(a, i, is_weak_in_a[i], dtype, like);
    convert_output(b, i, is_weak_in_b[i], dtype, like);
  }
  if (any_set(is_weak_in_a)) a = without_dead_nodes(std::move(a));
  if (any_set(is_weak_in_b)) b = without_dead_nodes(std::move(b));
}

void undo_promotion(GraphData& a, GraphData& b) {
  const ValueIds of_a = outputs_before_promotion(a);
  const ValueIds of_b = outputs_before_promotion(b);
  const Flags is_weak = either_set(weak_outputs(a), weak_outputs(b));
  for (size_t i = 0; i < of_a.size(); ++i) {
    const DType promoted = promote_types(a.types[of_a[i]].dtype, b.types[of_b[i]].dtype);
    if (is_weak[i] || promoted != output_dtype(a, i)) continue;
    a.outputs[i].value = of_a[i];
    b.outputs[i].value = of_b[i];
  }
}

}  // namespace plait::internal
