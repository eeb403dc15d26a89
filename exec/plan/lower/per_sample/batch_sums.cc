#include <algorithm>
#include <optional>

#include "plait/exec/plan/lower/per_sample/batch_sums.h"

namespace plait::internal {
namespace {

// Enough for a weight that is shared by a thousand time steps.
constexpr size_t kMaxVisits = 8192;
// Each sum repeats the products of its terms, so a value that many sums share is better made. This
// also keeps the search linear.
constexpr int kMaxVisitsOfAValue = 16;

// The only one of `axes` that is longer than 1, or -1.
int64_t only_long_axis(const Shape& shape, Ints axes) {
  std::erase_if(axes, [&](int64_t axis) { return shape[axis] == 1; });
  return axes.size() == 1 ? axes[0] : -1;
}

bool is_zero(const DefUse& links, ValueId value) {
  const Node* node = links.producer(value);
  return node != nullptr && (node->op == Op::full || node->op == Op::literal) &&
         node->attributes.scalar("value").to_double() == 0;
}

// A value on the way from a sum back to its terms.
struct Visit {
  ValueId value;
  int64_t axis;
  ViewPath path = {};  // last first
  std::vector<ExampleWeight> weights = {};
};

class SumFinder {
 public:
  explicit SumFinder(const GraphData& graph)
      : graph_(graph), links_(graph), visits_of_(graph.types.size()) {}

  std::optional<BatchSum> at(NodeId id) {
    const Node& node = graph_.nodes[id];
    if (node.op == Op::dot_general) return product_with_weights(id);
    if (node.op != Op::sum) return std::nullopt;
    const ValueId operand = node.operands[0];
    const Ints& axes = node.attributes.ints("axes");
    const Shape& shape = type(operand).shape;
    if (auto squares = sum_of_squares(
            id, {operand, only_long_axis(shape, without(range(std::ssize(shape)), axes))})) {
      return squares;
    }
    return sum_of(BatchSum::Kind::total, id, {operand, only_long_axis(shape, axes)});
  }

 private:
  const TensorType& type(ValueId value) const { return graph_.types[value]; }
  const Node* producer(ValueId value) const { return links_.producer(value); }

  // As in einsum("b,b...->...").
  std::optional<BatchSum> product_with_weights(NodeId id) {
    const Node& node = graph_.nodes[id];
    const MatmulAxes axes(node.attributes, graph_.types_of(node.operands));
    if (!axes.lhs.batch.empty() || axes.lhs.contracted.size() != 1) return std::nullopt;
    for (const size_t side : {0, 1}) {
      const ValueId tensor = node.operands[side];
      const ValueId weights = node.operands[1 - side];
      const int64_t axis = (side == 0 ? axes.lhs : axes.rhs).contracted[0];
      if (type(weights).num_elements() != type(tensor).shape[axis]) continue;
      return sum_of(BatchSum::Kind::total, id, {tensor, axis, {}, {{weights}}});
    }
    return std::nullopt;
  }

  std::optional<BatchSum> sum_of_squares(NodeId id, Visit visit) {
    while (visit.axis >= 0 && step_through_view(visit)) {
    }
    const Node* node = producer(visit.value);
    if (node == nullptr || !(node->op == Op::square || (node->op == Op::multiply &&
                                                        node->operands[0] == node->operands[1]))) {
      return std::nullopt;
    }
    return sum_of(BatchSum::Kind::squares, id, {node->operands[0], visit.axis});
  }

  std::optional<BatchSum> sum_of(BatchSum::Kind kind, NodeId id, const Visit& start) {
    const TensorType& tensor = type(start.value);
    if (start.axis < 0 || !is_float(tensor.dtype) || tensor.num_elements() == 0 ||
        tensor.shape[start.axis] < 2) {
      return std::nullopt;
    }
    BatchSum sum{kind, id, tensor.shape[start.axis]};
    std::vector<Visit> pending = {start};
    for (size_t visits = 0; !pending.empty(); ++visits) {
      Visit visit = std::move(pending.back());
      pending.pop_back();
      const Node* node = producer(visit.value);
      if (node == nullptr || visit.axis < 0 || visits == kMaxVisits ||
          ++visits_of_[visit.value] > kMaxVisitsOfAValue) {
        return std::nullopt;
      }
      if (is_source(*node, visit.axis)) {
        sum.terms.push_back(
            {node, visit.axis, {visit.path.rbegin(), visit.path.rend()}, visit.weights});
      } else if (step_through_view(visit) || step_through_weight(visit) ||
                 step_through_mask(visit)) {
        pending.push_back(std::move(visit));
      } else if (node->op == Op::add && type(node->operands[0]) == type(node->operands[1])) {
        for (const ValueId operand : {node->operands[1], node->operands[0]}) {
          visit.value = operand;
          pending.push_back(visit);
        }
      } else {
        return std::nullopt;
      }
    }
    return sum;
  }

  bool is_source(const Node& node, int64_t axis) const {
    if (node.op == Op::dot_general) return axis < std::ssize(node.attributes.ints("lhs_batch"));
    return node.op == Op::scatter_add && scatters_rows_into_zeros(links_, node, axis);
  }

  // Leaves a negative axis if a reshape mixes the examples with other elements.
  bool step_through_view(Visit& visit) const {
    const Node* node = producer(visit.value);
    if (node == nullptr || node->operands.size() != 1) return false;
    const TensorType& source = type(node->operands[0]);
    const TensorType& result = type(visit.value);
    if (node->op == Op::transpose) {
      visit.axis = node->attributes.ints("permutation")[visit.axis];
    } else if (node->op == Op::reshape) {
      visit.axis = same_axis(result.shape, visit.axis, source.shape);
    } else if (node->op != Op::per_sample_gradient && !is_dispensable_cast(graph_, *node)) {
      return false;
    }
    visit.path.push_back(node);
    visit.value = node->operands[0];
    return true;
  }

  // Goes on to operand `next`, if operand `factor` has one element for each example.
  bool step_past(Visit& visit, size_t factor, size_t next) const {
    const Node& node = *producer(visit.value);
    const Shape& shape = type(visit.value).shape;
    if (type(node.operands[next]).shape != shape) return false;
    ValueId weight = node.operands[factor];
    const Node* spread = producer(weight);
    if (spread != nullptr && spread->op == Op::broadcast) weight = spread->operands[0];
    const Shape& own = type(weight).shape;
    if (product(without(joined(Ints(shape.size() - own.size(), 1), own), {visit.axis})) != 1) {
      return false;
    }
    visit.weights.push_back({weight, node.op});
    visit.value = node.operands[next];
    return true;
  }

  bool step_through_weight(Visit& visit) const {
    const Op op = producer(visit.value)->op;
    return ((op == Op::multiply || op == Op::divide) && step_past(visit, 1, 0)) ||
           (op == Op::multiply && step_past(visit, 0, 1));
  }

  bool step_through_mask(Visit& visit) const {
    const Node& node = *producer(visit.value);
    return node.op == Op::where && is_zero(links_, node.operands[2]) && step_past(visit, 0, 1);
  }

  const GraphData& graph_;
  DefUse links_;
  std::vector<int> visits_of_;  // by value, for all sums together
};

}  // namespace

std::vector<BatchSum> find_batch_sums(const GraphData& graph) {
  SumFinder finder(graph);
  std::vector<BatchSum> sums;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (std::optional<BatchSum> sum = finder.at(id)) sums.push_back(*std::move(sum));
  }
  return sums;
}

int64_t same_axis(const Shape& from, int64_t axis, const Shape& to) {
  const int64_t outer = product(head(from, axis));
  for (int64_t other = 0; other < std::ssize(to); ++other) {
    if (to[other] == from[axis] && product(head(to, other)) == outer) return other;
  }
  return -1;
}

bool scatters_rows_into_zeros(const DefUse& links, const Node& scatter, int64_t batch_axis) {
  const int64_t rows = scatter.attributes.integer("axis");
  const Shape& updates = links.type(scatter.operands[2]).shape;
  return is_zero(links, scatter.operands[0]) && rows != batch_axis &&
         without(updates, {rows}) == without(links.type(scatter.results[0]).shape, {rows}) &&
         product(without(links.type(scatter.operands[1]).shape, {batch_axis, rows})) == 1;
}

bool is_dispensable_cast(const GraphData& graph, const Node& node) {
  if (node.op != Op::cast) return false;
  const DType from = graph.types[node.operands[0]].dtype;
  const DType to = graph.types[node.results[0]].dtype;
  if (is_half(from) && to == f32) return true;
  return from == f32 && is_half(to) && node.attributes.text("reason") != kUserCast;
}

int64_t axis_after(const GraphData& graph, const Node& view, int64_t axis) {
  if (view.op == Op::transpose)
    return inverse_permutation(view.attributes.ints("permutation"))[axis];
  return same_axis(graph.types[view.operands[0]].shape, axis, graph.types[view.results[0]].shape);
}

}  // namespace plait::internal
