#include "plait/tools/benchmark/cost.h"

#include "plait/graph/core/fail.h"
#include "plait/graph/flops.h"
#include "plait/rewrite/simplify/simplify.h"

namespace plait::benchmark {

Cost cost_of(const Graph& graph) {
  const Graph simple = internal::value_or_throw(simplify(graph));
  const internal::GraphData& data = simple.data();
  Cost cost;
  for (const internal::Node& node : data.nodes) {
    const TensorType& result = data.types[node.results[0]];
    const bool half = result.dtype == f16 || result.dtype == bf16;
    (half ? cost.half_flops : cost.float_flops) +=
        static_cast<int64_t>(internal::contraction_flops(data, node));
  }
  for (const NamedType& input : graph.inputs()) cost.bytes += input.type.num_bytes();
  for (const NamedType& output : graph.outputs()) cost.bytes += output.type.num_bytes();
  return cost;
}

}  // namespace plait::benchmark
