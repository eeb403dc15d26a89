#include "plait/exec/plan/lower/direct_matmuls.h"

#include <algorithm>
#include <map>
#include <optional>

#include "plait/exec/plan/ir/layout.h"
#include "plait/exec/plan/lower/kernel_ops.h"
#include "plait/exec/plan/lower/matmul.h"
#include "plait/exec/plan/sole_readers.h"
#include "plait/trace/ops/shape.h"

namespace plait::internal {
namespace {

struct DirectProduct {
  const Node* product = nullptr;
  bool transposed = false;
};

class Finder {
 public:
  Finder(const GraphData& graph, bool relaxed)
      : graph_(graph),
        relaxed_(relaxed),
        producers_(find_producers(graph)),
        sole_readers_(find_sole_readers(graph)) {}

  std::optional<DirectProduct> behind(ValueId output) const {
    ViewPath path;
    const Node* node = producer(output);
    while (node != nullptr && keeps_elements(*node) &&
           sole_readers_[node->operands[0]] != nullptr) {
      path.push_back(node);
      node = producer(node->operands[0]);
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
    if (position == dense_layout(extents, {0, 1, 2})) return DirectProduct{node, false};
    if (position == dense_layout(extents, {0, 2, 1})) return DirectProduct{node, true};
    return std::nullopt;
  }

 private:
  const Node* producer(ValueId value) const {
    return producers_[value] == kNoNode ? nullptr : &graph_.nodes[producers_[value]];
  }

  bool keeps_elements(const Node& node) const {
    if (node.op != Op::cast) return node.op == Op::reshape || node.op == Op::transpose;
    return relaxed_ && is_half(graph_.types[node.operands[0]].dtype) &&
           graph_.types[node.results[0]].dtype == f32;
  }

  const GraphData& graph_;
  bool relaxed_;
  std::vector<NodeId> producers_;
  std::vector<const Node*> sole_readers_;
};

Tensor record_directly(const DirectProduct& direct, const Tensors& operands,
                       const TensorType& output) {
  const MatmulAxes axes(direct.product->attributes, {operands[0].type(), operands[1].type()});
  const MatmulAxes::Side& left = direct.transposed ? axes.rhs : axes.lhs;
  const MatmulAxes::Side& right = direct.transposed ? axes.lhs : axes.rhs;
  const Tensor lhs =
      as_stack(operands[direct.transposed ? 1 : 0], left.batch, left.free, left.contracted);
  const Tensor rhs =
      as_stack(operands[direct.transposed ? 0 : 1], right.batch, right.contracted, right.free);
  return reshape(batched_matmul(lhs, rhs, output.dtype), output.shape);
}

}  // namespace

GraphData write_products_directly(const GraphData& graph, const PlanOptions& options) {
  const Finder finder(graph, options.relaxed);
  std::map<ValueId, DirectProduct> found;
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
    const Node& product = *entry->second.product;
    const Rewriting in_place_of(product);
    return Tensors{record_directly(entry->second, values.tensors_of(product.operands),
                                   graph.types[node.results[0]])};
  }));
}

}  // namespace plait::internal
