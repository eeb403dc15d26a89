// Brings the primitives of linear algebra to what a LinalgCall does. On CUDA the ops that remain
// mean only what LAPACK's routines do, and kernels around them make the rest of their definitions.
#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/rewrite/decompose/lapack.h"

namespace plait::internal {

GraphData lower_linalg(GraphData graph, const PlanOptions& options) {
  const auto matches = [](const Node& node) { return info(node.op).family == Family::linalg; };
  if (std::ranges::none_of(graph.nodes, matches)) return graph;
  return replace_nodes(graph, [&](const Node& node, const Replayer& values) {
    if (!matches(node)) return Tensors{};
    const Body call = [&](const Tensors& x) {
      return Trace::current().append(node.op, x, node.attributes);
    };
    const Tensors operands = values.tensors_of(node.operands);
    const Types results = graph.types_of(node.results);
    return options.target.is_gpu() ? around_lapack_call(node.op, operands, results, call)
                                   : in_working_type(node.op, operands, results, call);
  });
}

}  // namespace plait::internal
