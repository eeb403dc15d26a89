#include "plait/tools/benchmark/cost.h"

#include <algorithm>

#include "plait/graph/core/fail.h"
#include "plait/graph/ir.h"
#include "plait/rewrite/simplify/simplify.h"

namespace plait::benchmark {
namespace {

using internal::Attributes;
using internal::Op;
using internal::Types;

int64_t product_terms(const TensorType& lhs, const TensorType& result,
                      const Attributes& attributes) {
  int64_t terms = result.num_elements();
  for (const int64_t axis : attributes.ints("lhs_contract")) terms *= lhs.shape[axis];
  return terms;
}

// Each element of the output takes one filter, which is the weight's last axes.
int64_t convolution_terms(const TensorType& weight, const TensorType& output,
                          const Attributes& attributes) {
  const int64_t filter_rank = std::ssize(attributes.ints("stride")) + 1;
  int64_t terms = output.num_elements();
  for (int64_t i = 1; i <= filter_rank; ++i) terms *= weight.shape[weight.rank() - i];
  return terms;
}

// The scores and the weighted values, for the keys that each query sees.
int64_t attention_terms(const TensorType& query, const TensorType& value,
                        const Attributes& attributes) {
  const int64_t queries = query.shape[query.rank() - 2];
  const int64_t keys = value.shape[value.rank() - 2];
  int64_t terms = 0;
  for (int64_t t = 0; t < queries; ++t) {
    terms += attributes.flag("causal") ? std::min(t + 1, keys) : keys;
  }
  for (int64_t axis = 0; axis < query.rank() - 2; ++axis) terms *= query.shape[axis];
  return terms * (query.shape.back() + value.shape.back());
}

int64_t multiply_adds(Op op, const Types& operands, const TensorType& result,
                      const Attributes& attributes) {
  switch (op) {
    case Op::dot_general:
    case Op::linear:
      return product_terms(operands[0], result, attributes);
    case Op::convolution:
      return convolution_terms(operands[1], result, attributes);
    case Op::convolution_backward_input:
      return convolution_terms(operands[1], operands[0], attributes);
    case Op::convolution_backward_weight:
      return convolution_terms(result, operands[1], attributes);
    case Op::attention:
      return attention_terms(operands[0], operands[2], attributes);
    case Op::attention_backward:
      return 2 * attention_terms(operands[1], operands[3], attributes);
    default:
      return 0;
  }
}

}  // namespace

Cost cost_of(const Graph& graph) {
  const Graph simple = internal::value_or_throw(simplify(graph));
  const internal::GraphData& data = simple.data();
  Cost cost;
  for (const internal::Node& node : data.nodes) {
    const TensorType& result = data.types[node.results[0]];
    const bool half = result.dtype == f16 || result.dtype == bf16;
    (half ? cost.half_flops : cost.float_flops) +=
        2 * multiply_adds(node.op, data.types_of(node.operands), result, node.attributes);
  }
  for (const NamedType& input : graph.inputs()) cost.bytes += input.type.num_bytes();
  for (const NamedType& output : graph.outputs()) cost.bytes += output.type.num_bytes();
  return cost;
}

}  // namespace plait::benchmark
