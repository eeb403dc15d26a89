// Where only views and a widening cast stand between a matmul and an output or the start of a
// scatter_add, lets the library write that itself. A transpose exchanges the operands. The cast
// goes only if numerics are relaxed, since the result is then never rounded to its half type.
#include <algorithm>
#include <map>
#include <optional>

#include "plait/exec/plan/ir/def_use.h"
#include "plait/exec/plan/ir/layout.h"
#include "plait/exec/plan/lower/matmul.h"
#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

struct DirectMatmul {
  const Node* matmul = nullptr;
  bool transposed = false;
};

class Finder {
 public:
  Finder(const GraphData& graph, bool relaxed) : graph_(graph), links_(graph), relaxed_(relaxed) {}

  std::optional<DirectMatmul> behind(ValueId output) const {
    ViewPath path;
    const Node* node = links_.producer(output);
    while (node != nullptr && keeps_elements(*node) &&
           links_.sole_reader(node->operands[0]) != nullptr) {
      path.push_back(node);
      node = links_.producer(node->operands[0]);
    }
    if (node == nullptr || node->op != Op::dot_general || path.empty() ||
        graph_.types[output].num_elements() == 0) {
      return std::nullopt;
    }
    std::ranges::reverse(path);
    const auto [stack, rows, columns] =
        MatmulAxes(node->attributes, graph_.types_of(node->operands)).result;
    const Index position = position_after(graph_, node->results[0], {stack, rows, columns}, path);
    Shape extents;
    for (const Ints& axes : {stack, rows, columns}) {
      extents.push_back(product(picked(graph_.types[node->results[0]].shape, axes)));
    }
    if (position == dense_layout(extents, {0, 1, 2})) return DirectMatmul{node, false};
    if (position == dense_layout(extents, {0, 2, 1})) return DirectMatmul{node, true};
    return std::nullopt;
  }

 private:
  bool keeps_elements(const Node& node) const {
    if (node.op != Op::cast) return only_rearranges(node.op);
    return relaxed_ && is_half(graph_.types[node.operands[0]].dtype) &&
           graph_.types[node.results[0]].dtype == f32;
  }

  const GraphData& graph_;
  DefUse links_;
  bool relaxed_;
};

Tensor record_directly(const DirectMatmul& direct, const Tensors& operands,
                       const TensorType& output) {
  const MatmulAxes axes(direct.matmul->attributes, types_of(operands));
  const MatmulAxes::Side& left = direct.transposed ? axes.rhs : axes.lhs;
  const MatmulAxes::Side& right = direct.transposed ? axes.lhs : axes.rhs;
  const Tensor lhs =
      as_stack(operands[direct.transposed ? 1 : 0], left.batch, left.free, left.contracted);
  const Tensor rhs =
      as_stack(operands[direct.transposed ? 0 : 1], right.batch, right.contracted, right.free);
  return reshape(batched_matmul(lhs, rhs, output.dtype), output.shape);
}

}  // namespace

GraphData write_matmuls_directly(GraphData graph, const PlanOptions& options) {
  const Finder finder(graph, options.relaxed);
  std::map<ValueId, DirectMatmul> found;
  const auto look_behind = [&](ValueId stored) {
    if (const auto direct = finder.behind(stored)) found.emplace(stored, *direct);
  };
  for (const NamedValue& output : graph.outputs) look_behind(output.value);
  for (const Node& node : graph.nodes) {
    if (node.op == Op::scatter_add) look_behind(node.operands[0]);
  }
  if (found.empty()) return graph;
  return without_dead_nodes(replace_nodes(graph, [&](const Node& node, const Replayer& values) {
    const auto entry = found.find(node.results[0]);
    if (entry == found.end()) return Tensors{};
    const Node& matmul = *entry->second.matmul;
    const Rewriting in_place_of(matmul);
    return Tensors{record_directly(entry->second, values.tensors_of(matmul.operands),
                                   graph.types[node.results[0]])};
  }));
}

}  // namespace plait::internal
