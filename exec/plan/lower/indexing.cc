// Gathers, scatters and concats, as kernels take them.
#include <algorithm>
#include <set>

#include "plait/exec/plan/ir/cost.h"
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

// Whether a gather's index is min(max(i, low), high) within its axis, as that of a chunk is.
bool is_clamped(const DefUse& links, const Node& node) {
  const int64_t size = links.type(node.operands[0]).shape[node.attributes.integer("axis")];
  ValueId index = node.operands[1];
  if (node.op != Op::gather || links.type(index).dtype != i64) return false;
  for (const Op op : {Op::minimum, Op::maximum}) {
    const Node* limit = links.producer(index, op);
    const Node* number = limit == nullptr ? nullptr : links.producer(limit->operands[1], Op::full);
    if (number == nullptr) return false;
    const double bound = number->attributes.scalar("value").to_double();
    if (bound < 0 || bound >= static_cast<double>(size)) return false;
    index = limit->operands[0];
  }
  return true;
}

// A GPU adds to one address one update after another. So where many meet, as in the gradient of a
// table of a few rows, they go to this many copies of the table in turn.
int64_t copies_for(const TensorType& table, const TensorType& updates, const PlanOptions& options) {
  constexpr double kSecondsForEachUpdate = 2e-8;
  constexpr int64_t kUpdatesLeft = 64;
  constexpr int64_t kMaxCopies = 256;
  const int64_t crowd = updates.num_elements() / std::max<int64_t>(table.num_elements(), 1);
  const bool pays = static_cast<double>(crowd) * kSecondsForEachUpdate > 4 * kLaunchSeconds;
  return options.target.is_gpu() && !options.deterministic && pays
             ? std::min(crowd / kUpdatesLeft, kMaxCopies)
             : 1;
}

Tensor scatter_into_copies(const Node& node, const Tensors& x, int64_t copies) {
  const int64_t axis = node.attributes.integer("axis");
  const int64_t size = x[0].size(axis);
  Shape along(x[2].rank(), 1);
  along[axis] = x[2].size(axis);
  const Tensor places = x[1] + reshape(remainder(iota(along[axis]), copies) * size, along);
  Shape shape = x[0].shape();
  shape[axis] *= copies;
  const Tensor all = record(Op::scatter_add,
                            {zeros(shape, x[0].dtype()),
                             record(Op::check_index, {places}, {{"size", shape[axis]}}), x[2]},
                            node.attributes);
  return x[0] + record(Op::sum, {reshape(all, inserted(x[0].shape(), axis, copies))},
                       {{"axes", Ints{axis}}});
}

Tensor lower_scatter_add(const Node& node, const Tensors& operands, const PlanOptions& options) {
  if (operands[2].type().num_elements() == 0) return operands[0];
  const DType dtype = operands[0].dtype();
  const DType wide = is_narrow_integer(dtype) ? i32 : accumulator_type(dtype);
  const Tensors x = {converted(operands[0], wide), checked_indices(node, operands),
                     converted(operands[2], wide)};
  const int64_t copies = is_float(wide) && x[0].type().num_elements() > 0
                             ? copies_for(x[0].type(), x[2].type(), options)
                             : 1;
  return converted(copies > 1 ? scatter_into_copies(node, x, copies)
                              : record(Op::scatter_add, {x[0], x[1], x[2]}, node.attributes),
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

GraphData lower_indexing(GraphData graph, const PlanOptions& options) {
  std::set<ValueId> safe;  // results of gathers
  if (options.savings) {
    const DefUse links(graph);
    for (const Node& node : graph.nodes) {
      if (node.op == Op::gather && is_clamped(links, node)) safe.insert(node.results[0]);
    }
  }
  const auto lower = [&](const Node& node, const Tensors& operands, const TensorType&) -> Tensors {
    if (node.op == Op::scatter_add) return {lower_scatter_add(node, operands, options)};
    if (node.op == Op::concat) return {concat_as_tree(operands, node.attributes.integer("axis"))};
    if (safe.contains(node.results[0])) return {};
    return {record(Op::gather, {operands[0], checked_indices(node, operands)}, node.attributes)};
  };
  return replace_ops(std::move(graph), {Op::gather, Op::scatter_add, Op::concat}, lower);
}

const Invariant kCheckedIndices = {
    "Every index comes from a check_index, or is clamped.", [](const Draft& draft) {
      const DefUse links(draft.graph);
      check_nodes(draft.graph, [&](const Node& node) {
        return info(node.op).family != Family::indexing ||
               links.producer(node.operands[1], Op::check_index) != nullptr ||
               is_clamped(links, node);
      });
    }};

}  // namespace plait::internal
