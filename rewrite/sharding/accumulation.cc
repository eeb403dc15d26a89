#include "plait/rewrite/sharding/accumulation.h"

#include <algorithm>

namespace plait::internal {

std::vector<int> count_reads(const GraphData& graph) {
  std::vector<int> reads(graph.types.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId operand : node.operands) ++reads[operand];
  }
  for (const NamedValue& output : graph.outputs) ++reads[output.value];
  return reads;
}

bool keeps_terms(const Node& node, DType dtype) {
  if (node.op == Op::cast) {
    const DType to = node.attributes.dtype("dtype");
    return dtype == to || (is_float(dtype) && is_float(to) && size_of(to) > size_of(dtype));
  }
  return node.op == Op::add || node.op == Op::subtract || node.op == Op::negate ||
         node.op == Op::sum || node.op == Op::reshape || node.op == Op::transpose;
}

bool only_accumulates(const GraphData& body, size_t carries) {
  const std::vector<int> reads = count_reads(body);
  const std::vector<NodeId> producers = find_producers(body);
  for (size_t i = 0; i < carries; ++i) {
    const ValueId before = body.inputs[i].value;
    const ValueId after = body.outputs[i].value;
    if (reads[before] != 1 || reads[after] != 1 || producers[after] == kNoNode) return false;
    const Node& addition = body.nodes[producers[after]];
    if (addition.op != Op::add || std::ranges::count(addition.operands, before) == 0) return false;
  }
  return true;
}

}  // namespace plait::internal
