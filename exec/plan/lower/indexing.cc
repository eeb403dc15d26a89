// Gathers, scatters and concats, as kernels take them.
#include "plait/exec/plan/ir/def_use.h"
#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/graph/core/element.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

// A concat tests every part for every element, so a long one becomes a tree.
constexpr size_t kMaxConcatParts = 8;

Tensor checked_indices(const Node& node, const Tensors& operands) {
  const int64_t size = operands[0].shape()[node.attributes.integer("axis")];
  return record(Op::check_index, {operands[1]}, {{"size", size}});
}

Tensor lower_scatter_add(const Node& node, const Tensors& operands) {
  if (operands[2].type().num_elements() == 0) return operands[0];
  const DType dtype = operands[0].dtype();
  const DType wide = dtype == u8 ? i32 : accumulator_type(dtype);
  return converted(record(Op::scatter_add,
                          {converted(operands[0], wide), checked_indices(node, operands),
                           converted(operands[2], wide)},
                          node.attributes),
                   dtype);
}

Tensor concat_as_tree(Tensors parts, int64_t axis) {
  while (parts.size() > kMaxConcatParts) {
    Tensors groups;
    for (size_t first = 0; first < parts.size(); first += kMaxConcatParts) {
      const size_t last = std::min(first + kMaxConcatParts, parts.size());
      groups.push_back(concat({parts.begin() + first, parts.begin() + last}, axis));
    }
    parts = std::move(groups);
  }
  return concat(parts, axis);
}

}  // namespace

GraphData lower_indexing(GraphData graph, const PlanOptions& /*options*/) {
  const auto lower = [](const Node& node, const Tensors& operands, const TensorType&) -> Tensors {
    if (node.op == Op::scatter_add) return {lower_scatter_add(node, operands)};
    if (node.op == Op::concat) return {concat_as_tree(operands, node.attributes.integer("axis"))};
    return {record(Op::gather, {operands[0], checked_indices(node, operands)}, node.attributes)};
  };
  return replace_ops(std::move(graph), {Op::gather, Op::scatter_add, Op::concat}, lower);
}

const Invariant kCheckedIndices = {"Every index comes from a check_index.", [](const Draft& draft) {
                                     const DefUse links(draft.graph);
                                     check_nodes(draft.graph, [&](const Node& node) {
                                       return info(node.op).family != Family::indexing ||
                                              links.producer(node.operands[1], Op::check_index) !=
                                                  nullptr;
                                     });
                                   }};

}  // namespace plait::internal
