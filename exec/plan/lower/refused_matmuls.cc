#include "plait/exec/plan/lower/refused_matmuls.h"

#include "plait/exec/plan/lower/kernel_ops.h"
#include "plait/exec/plan/lower/matmul.h"
#include "plait/trace/ops.h"

namespace plait::internal {

bool is_refused(const GraphData& graph, const Node& product, bool adds_bias,
                const PlanOptions& options) {
  const TensorType& lhs = graph.types[product.operands[0]];
  const Shape& result = graph.types[product.results[0]].shape;
  return options.refused_matmuls.contains(
      {lhs.dtype, result[0], result[1], result[2], lhs.shape[2], adds_bias});
}

bool falls_back_to_tiles(const GraphData& graph, const Node& product, const PlanOptions& options) {
  // A block walks through all terms, whereas a sum with few results is cut into parts.
  constexpr int64_t kLeastResults = 4096;
  const TensorType& result = graph.types[product.results[0]];
  return is_refused(graph, product, /*adds_bias=*/false, options) &&
         options.optimizations.tiled_products && result.dtype != f64 && result.shape[1] > 1 &&
         result.shape[2] > 1 && result.num_elements() >= kLeastResults;
}

GraphData without_refused_matmuls(const GraphData& graph, const PlanOptions& options) {
  if (options.refused_matmuls.empty()) return graph;
  return replace_nodes(graph, [&](const Node& node, const Replayer& values) {
    if (node.op != Op::dot_general && node.op != Op::linear) return Tensors{};
    const bool adds_bias = node.op == Op::linear;
    if (!is_refused(graph, node, adds_bias, options) || falls_back_to_tiles(graph, node, options)) {
      return Tensors{};
    }
    const Tensors operands = values.tensors_of(node.operands);
    const DType dtype = graph.types[node.results[0]].dtype;
    if (!adds_bias) return Tensors{matmul_as_sum(operands[0], operands[1], dtype)};
    const auto multiply =
        is_refused(graph, node, /*adds_bias=*/false, options) ? matmul_as_sum : batched_matmul;
    return Tensors{with_bias(multiply(operands[0], operands[1], f32), operands[2], dtype)};
  });
}

}  // namespace plait::internal
