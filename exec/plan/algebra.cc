#include "plait/exec/plan/algebra.h"

#include "plait/exec/plan/lower/matmul.h"
#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/graph/core/fail.h"
#include "plait/rewrite/simplify/simplify.h"

namespace plait::internal {
namespace {

// A GPU's rounding is the coarser, so a bound for it holds on the CPU too.
const PlanOptions& any_gpu() {
  static const auto* const options = new PlanOptions{
      .target = kH100, .relaxed = true, .optimizations = {.per_sample_kernels = false}};
  return *options;
}

GraphData expanded(const Graph& graph) {
  return value_or_throw(simplify(Graph(expand(graph.data(), any_gpu())))).data();
}

// Only plans have a product of halves that gives f32. `lower_matmuls` finds it again.
GraphData with_widened_factors(GraphData graph) {
  return replace_ops(
      std::move(graph), {Op::dot_general},
      [](const Node&, const Tensors& operands, const TensorType& result) {
        if (result.dtype == operands[0].dtype()) return Tensors{};
        return Tensors{batched_matmul(converted(operands[0], result.dtype),
                                      converted(operands[1], result.dtype), result.dtype)};
      });
}

Graph finished(GraphData result, const Graph& given, const char* pass) {
  result.inherit_from(given.data());
  result.transforms = given.data().transforms;
  result.transforms.emplace_back(pass);
  return finish_pass(std::move(result), pass);
}

}  // namespace

Graph factor_per_sample(const Graph& graph, std::vector<std::string>& declined) {
  GraphData products = simplify_graph(unfold_per_sample_convolutions(expanded(graph)), {});
  return finished(
      with_widened_factors(factor_and_explain(std::move(products), any_gpu(), declined)), graph,
      "factor_per_sample");
}

Graph forward_laplacian(const Graph& graph) {
  return finished(use_forward_laplacians(expanded(graph), any_gpu()), graph, "forward_laplacian");
}

}  // namespace plait::internal
