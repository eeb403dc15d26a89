// The gradients of slices and gathers are mostly zeros. This adds them up without those zeros:
// neighbouring pads become a concat, and a scatter_add starts from what it was to be added to. That
// changes the order of a sum and the sign of a zero, and so needs relaxed numerics.
#include <optional>

#include "plait/exec/plan/lower/passes.h"
#include "plait/rewrite/simplify/algebra.h"
#include "plait/rewrite/simplify/simplifier.h"

namespace plait::internal {
namespace {

// A value that is zero but for one stretch of one axis.
struct Stretch {
  ValueId part = 0;
  int64_t axis = 0;
  int64_t begin = 0;
  int64_t end = 0;
};

std::optional<Stretch> as_stretch(const Simplifier& graph, ValueId value) {
  const Node* pad = graph.producer(value, Op::pad);
  if (pad == nullptr || pad->attributes.scalar("value").to_double() != 0) return std::nullopt;
  const Ints& low = pad->attributes.ints("low");
  const Ints& high = pad->attributes.ints("high");
  std::optional<Stretch> stretch;
  for (int64_t axis = 0; axis < std::ssize(low); ++axis) {
    if (pad->attributes.ints("interior")[axis] != 0) return std::nullopt;
    if (low[axis] == 0 && high[axis] == 0) continue;
    if (stretch || low[axis] < 0 || high[axis] < 0) return std::nullopt;
    stretch = {pad->operands[0], axis, low[axis], graph.type(value).shape[axis] - high[axis]};
  }
  return stretch;
}

bool adds_equal_shapes(const Simplifier& graph, const Candidate& node) {
  return node.op == Op::add && graph.type(node.operands[0]) == graph.type(node.operands[1]);
}

std::optional<ValueId> join_neighbours(Simplifier& graph, const Candidate& node) {
  constexpr size_t kMaxParts = 8;  // so that a long chain of sums takes linear time
  if (!adds_equal_shapes(graph, node)) return std::nullopt;
  std::optional<Stretch> first = as_stretch(graph, node.operands[0]);
  std::optional<Stretch> second = as_stretch(graph, node.operands[1]);
  if (!first || !second || first->axis != second->axis) return std::nullopt;
  if (first->begin > second->begin) std::swap(first, second);
  if (first->end != second->begin) return std::nullopt;

  const int64_t axis = first->axis;
  ValueIds parts;
  for (const ValueId part : {first->part, second->part}) {
    const Node* concat = graph.producer(part, Op::concat);
    const bool splices = concat != nullptr && concat->attributes.integer("axis") == axis &&
                         concat->operands.size() < kMaxParts;
    const ValueIds own = splices ? concat->operands : ValueIds{part};
    parts.insert(parts.end(), own.begin(), own.end());
  }
  Candidate joint = node;
  joint.type.shape[axis] = second->end - first->begin;
  const ValueId both = graph.replace(joint, Op::concat, std::move(parts), {{"axis", axis}});
  const Ints none(node.type.rank(), 0);
  Ints low = none;
  Ints high = none;
  low[axis] = first->begin;
  high[axis] = node.type.shape[axis] - second->end;
  return graph.replace(node, Op::pad, {both},
                       {{"high", high}, {"interior", none}, {"low", low}, {"value", int64_t{0}}});
}

std::optional<ValueId> scatter_into_other_term(Simplifier& graph, const Candidate& node) {
  if (!adds_equal_shapes(graph, node)) return std::nullopt;
  for (const size_t side : {1, 0}) {
    const Node* scatter = graph.producer(node.operands[side], Op::scatter_add);
    if (scatter == nullptr) continue;
    const std::optional<Scalar> start = graph.uniform_value(scatter->operands[0]);
    if (!start || start->to_double() != 0) continue;
    Candidate in_its_place = node;
    in_its_place.provenance = scatter->provenance;
    return graph.replace(in_its_place, Op::scatter_add,
                         {node.operands[1 - side], scatter->operands[1], scatter->operands[2]},
                         scatter->attributes);
  }
  return std::nullopt;
}

}  // namespace

GraphData drop_added_zeros(GraphData graph, const PlanOptions& /*options*/) {
  std::vector<Simplifier::Rule> rules = algebra_rules();
  rules.push_back(join_neighbours);
  rules.push_back(scatter_into_other_term);
  return without_dead_nodes(
      Simplifier::run(std::move(graph), std::move(rules), Simplifier::Stage::final));
}

}  // namespace plait::internal
