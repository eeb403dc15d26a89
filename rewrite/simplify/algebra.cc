// There is no rule for x * 0, which NaN and infinities break, nor for x + 0, which -0.0 breaks.
#include "plait/rewrite/simplify/algebra.h"

#include <algorithm>

#include "plait/graph/core/element.h"

namespace plait::internal {
namespace {

using Replacement = std::optional<ValueId>;

// Replay derives literals and promotions from the node that reads them, so they need that reader.
bool belongs_to_its_reader(const Simplifier& graph, ValueId value) {
  const Node* node = graph.producer(value);
  if (graph.is_final() || node == nullptr) return false;
  return is_weak(node->op) ||
         (node->op == Op::cast && node->attributes.text("reason") == kPromotionCast);
}

// Whether no later autocast can give `value` another type.
bool has_fixed_type(const Simplifier& graph, ValueId value) {
  const DType dtype = graph.type(value).dtype;
  if (graph.is_final() || (dtype != f32 && !is_half(dtype))) return true;
  const Node* node = graph.producer(value);
  return node != nullptr && (node->pinned || node->op == Op::cast || node->operands.empty());
}

// `value` in place of a node that does nothing to it. Under a later autocast, a node that
// `holds_type` would still do something: bring the value back to the type it has now.
Replacement bypass(const Simplifier& graph, ValueId value, bool holds_type) {
  if (belongs_to_its_reader(graph, value)) return std::nullopt;
  if (holds_type && !has_fixed_type(graph, value)) return std::nullopt;
  return value;
}

bool does_nothing(const Candidate& node, const Shape& operand) {
  switch (node.op) {
    case Op::reshape:
    case Op::broadcast:
    case Op::slice:
    case Op::pad:
      return node.type.shape == operand;
    case Op::transpose:
      return std::ranges::is_sorted(node.attributes.ints("permutation"));
    case Op::flip:
      return product(picked(operand, node.attributes.ints("axes"))) <= 1;
    case Op::concat:
      return node.operands.size() == 1;
    default:
      return false;
  }
}

Replacement drop_idle_view(Simplifier& graph, const Candidate& node) {
  if (node.operands.empty() || !does_nothing(node, graph.type(node.operands[0]).shape)) {
    return std::nullopt;
  }
  // Autocast runs a pad in f32 if a half type would lose its value.
  const bool widens = node.op == Op::pad && !fits(node.attributes.scalar("value"), f16);
  return bypass(graph, node.operands[0], node.pinned || widens);
}

Replacement compose_views(Simplifier& graph, const Candidate& node) {
  if (node.op != Op::reshape && node.op != Op::transpose && node.op != Op::broadcast) {
    return std::nullopt;
  }
  const Node* inner = graph.producer(node.operands[0], node.op);
  if (inner == nullptr || belongs_to_its_reader(graph, inner->operands[0])) return std::nullopt;
  Candidate composed = node;
  composed.pinned = node.pinned || inner->pinned;
  if (node.op == Op::transpose) {
    composed.attributes.set("permutation", picked(inner->attributes.ints("permutation"),
                                                  node.attributes.ints("permutation")));
  }
  return graph.replace(composed, node.op, inner->operands, composed.attributes);
}

// A transpose or broadcast that only moves or adds axes of size 1 keeps the order of the elements.
Replacement view_to_reshape(Simplifier& graph, const Candidate& node) {
  if (node.op != Op::transpose && node.op != Op::broadcast) return std::nullopt;
  const TensorType& operand = graph.type(node.operands[0]);
  if (operand.num_elements() != node.type.num_elements()) return std::nullopt;
  if (node.op == Op::transpose) {
    Ints moved = node.attributes.ints("permutation");
    std::erase_if(moved, [&](int64_t axis) { return operand.shape[axis] == 1; });
    if (!std::ranges::is_sorted(moved)) return std::nullopt;
  }
  return graph.replace(node, Op::reshape, node.operands, {{"shape", node.type.shape}});
}

Replacement view_of_full(Simplifier& graph, const Candidate& node) {
  const bool only_rearranges =
      info(node.op).family == Family::view && node.op != Op::pad && node.op != Op::concat;
  const Node* full = only_rearranges ? graph.producer(node.operands[0], Op::full) : nullptr;
  if (full == nullptr) return std::nullopt;
  return graph.replace_with_full(node, full->attributes.scalar("value"));
}

Replacement drop_double_negation(Simplifier& graph, const Candidate& node) {
  if (node.op != Op::negate && node.op != Op::logical_not) return std::nullopt;
  const Node* inner = graph.producer(node.operands[0], node.op);
  if (inner == nullptr) return std::nullopt;
  return bypass(graph, inner->operands[0], node.pinned || inner->pinned);
}

Replacement without_factor(Simplifier& graph, const Candidate& node, ValueId x, ValueId factor) {
  const std::optional<Scalar> number = graph.uniform_value(factor);
  if (!number || number->to_double() != 1) return std::nullopt;
  // Unlike a literal, a tensor of ones has a type of its own to promote `x` to.
  const bool promotes = graph.producer(factor, Op::full) != nullptr;
  if (!bypass(graph, x, node.pinned || promotes)) return std::nullopt;
  if (graph.type(x) == node.type) return x;
  return graph.replace(node, Op::broadcast, {x}, {{"shape", node.type.shape}});
}

Replacement drop_factor_one(Simplifier& graph, const Candidate& node) {
  if (node.op != Op::multiply && node.op != Op::divide) return std::nullopt;
  const Replacement left = without_factor(graph, node, node.operands[0], node.operands[1]);
  if (left || node.op == Op::divide) return left;
  return without_factor(graph, node, node.operands[1], node.operands[0]);
}

}  // namespace

std::vector<Simplifier::Rule> algebra_rules() {
  return {drop_idle_view,  view_of_full,         compose_views,
          view_to_reshape, drop_double_negation, drop_factor_one};
}

}  // namespace plait::internal
