// Brings attention into the form that cuDNN's fused kernels take.
#include <algorithm>

#include "plait/exec/plan/lower/library_calls.h"
#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

size_t query_position(Op op) { return op == Op::attention ? 0 : 1; }
bool has_bias(Op op, size_t operands) { return operands == (op == Op::attention ? 4U : 7U); }

Tensors with_one_leading_axis(const Node& node, const Tensors& operands, const TensorType&) {
  Types types;
  for (const Tensor& operand : operands) types.push_back(operand.type());
  const Attention call = describe_attention(node.op, node.attributes, types);
  const Shape& query = types[query_position(node.op)].shape;
  const int64_t leading = std::ssize(query) - 3;

  Tensors merged = operands;
  if (!call.bias.empty()) merged.pop_back();
  for (Tensor& x : merged)
    x = reshape(x, joined({call.batch}, tail(x.shape(), x.rank() - leading)));
  if (call.backward) merged[5] = converted(merged[5], f32);
  if (!call.bias.empty()) {
    const Shape batch = call.bias[0] == 1 ? Shape(leading, 1) : head(query, leading);
    const Tensor bias = converted(operands.back(), f32);
    merged.push_back(reshape(broadcast_to(bias, joined(batch, tail(call.bias, 3))), call.bias));
  }
  Tensors results = Trace::current().append(node.op, merged, node.attributes);
  for (Tensor& y : results) {
    y = reshape(y, joined(head(query, leading), tail(y.shape(), y.rank() - 1)));
  }
  return results;
}

}  // namespace

Attention describe_attention(Op op, const Attributes& attributes, const Types& operands) {
  const size_t first = query_position(op);
  const int64_t leading = operands[first].rank() - 3;
  const Shape q = tail(operands[first].shape, 3);
  const Shape v = tail(operands[first + 2].shape, 3);
  Attention call{.backward = op == Op::attention_backward,
                 .dtype = operands[first].dtype,
                 .batch = product(head(operands[first].shape, leading)),
                 .heads = q[0],
                 .key_heads = v[0],
                 .queries = q[1],
                 .keys = v[1],
                 .width = q[2],
                 .value_width = v[2],
                 .scale = attributes.real("scale"),
                 .causal = attributes.flag("causal")};
  if (has_bias(op, operands.size())) {
    const Shape& bias = operands.back().shape;
    call.bias = {product(head(bias, leading)) == 1 ? 1 : call.batch, bias[leading], call.queries,
                 call.keys};
  }
  return call;
}

bool prefers_fused_attention(const Node& node, const Types& operands, const PlanOptions& options) {
  const auto is_empty = [](const TensorType& type) { return type.num_elements() == 0; };
  if (std::ranges::any_of(operands, is_empty)) return false;
  // cuDNN adds up the queries' gradient atomically.
  if (options.deterministic && node.op == Op::attention_backward) return false;
  return options.can_call(describe_attention(node.op, node.attributes, operands));
}

GraphData lower_attention(GraphData graph, const PlanOptions& /*options*/) {
  return replace_ops(std::move(graph), {Op::attention, Op::attention_backward},
                     with_one_leading_axis);
}

}  // namespace plait::internal
