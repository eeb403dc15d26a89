#include "plait/rewrite/simplify/final.h"

#include <algorithm>
#include <utility>

#include "plait/graph/core/element.h"
#include "plait/rewrite/simplify/algebra.h"
#include "plait/rewrite/simplify/shared_casts.h"
#include "plait/rewrite/simplify/simplifier.h"
#include "plait/rewrite/simplify/sums_in_scans.h"
#include "plait/rewrite/subgraphs/unused_work.h"

namespace plait::internal {
namespace {

using Replacement = std::optional<ValueId>;

bool is_empty(const Simplifier& graph, ValueId value) {
  return graph.type(value).num_elements() == 0;
}

// With the number rounded to its type, `full`s that were written as 1 and as 1.0 merge.
Replacement round_number(Simplifier& graph, const Candidate& node) {
  if (node.op != Op::literal && node.op != Op::full) return std::nullopt;
  const Scalar rounded = convert(node.attributes.scalar("value"), node.type.dtype);
  if (node.op == Op::full &&
      node.attributes == node.attributes.with("value", to_attribute(rounded))) {
    return std::nullopt;
  }
  return graph.replace_with_full(node, rounded);
}

Replacement drop_empty_work(Simplifier& graph, const Candidate& node) {
  if (node.op == Op::full) return std::nullopt;
  if (node.type.num_elements() == 0) return graph.replace_with_full(node, 0);
  const auto empty = [&](ValueId value) { return is_empty(graph, value); };
  if (std::ranges::none_of(node.operands, empty)) return std::nullopt;

  if (node.op == Op::sum || info(node.op).family == Family::contraction) {
    return graph.replace_with_full(node, 0);
  }
  if (node.op == Op::pad) return graph.replace_with_full(node, node.attributes.scalar("value"));
  if (node.op == Op::scatter_add) return node.operands[0];
  if (node.op != Op::concat) return std::nullopt;
  ValueIds parts = node.operands;
  std::erase_if(parts, empty);
  return graph.replace(node, Op::concat, std::move(parts), node.attributes);
}

// These ops differ from simpler ones only in how a transform treats them.
Replacement drop_transform_hint(Simplifier& graph, const Candidate& node) {
  if (node.op == Op::stop_gradient) return node.operands[0];
  if (node.op == Op::bias_add) return graph.replace(node, Op::add, node.operands);
  return std::nullopt;
}

// Whether a cast that follows gives the same without this one. An integer must stay an integer,
// because a narrowing cast wraps integers but saturates floats.
bool is_transparent_cast(DType from, DType to) {
  if (from == boolean) return true;
  return is_float(from) == is_float(to) && size_of(to) > size_of(from);
}

Replacement simplify_cast(Simplifier& graph, const Candidate& node) {
  if (node.op != Op::cast) return std::nullopt;
  const ValueId x = node.operands[0];
  const DType dtype = graph.type(x).dtype;
  if (dtype == node.type.dtype) {
    // It costs nothing, and keeps relaxed numerics from skipping a rounding that comes before it.
    const bool holds_rounding = is_half(dtype) && node.attributes.text("reason") == kUserCast &&
                                graph.producer(x) != nullptr &&
                                graph.producer(x, Op::cast) == nullptr;
    return holds_rounding ? Replacement() : x;
  }
  if (const std::optional<Scalar> number = graph.uniform_value(x)) {
    return graph.replace_with_full(node, convert(*number, node.type.dtype));
  }
  const Node* inner = graph.producer(x, Op::cast);
  if (inner == nullptr || !is_transparent_cast(graph.type(inner->operands[0]).dtype, dtype)) {
    return std::nullopt;
  }
  return graph.replace(node, Op::cast, inner->operands, node.attributes);
}

Replacement reduction_to_reshape(Simplifier& graph, const Candidate& node) {
  if (info(node.op).family != Family::reduction ||
      graph.type(node.operands[0]).num_elements() != node.type.num_elements()) {
    return std::nullopt;
  }
  return graph.replace(node, Op::reshape, node.operands, {{"shape", node.type.shape}});
}

Replacement square_by_multiplying(Simplifier& graph, const Candidate& node) {
  if (node.op != Op::pow) return std::nullopt;
  const ValueId base = node.operands[0];
  const std::optional<Scalar> exponent = graph.uniform_value(node.operands[1]);
  if (!exponent || exponent->to_double() != 2 || graph.type(base) != node.type) return std::nullopt;
  return graph.replace(node, Op::multiply, {base, base});
}

GraphData simplified(GraphData graph) {
  std::vector<Simplifier::Rule> rules = {round_number,         drop_empty_work,
                                         drop_transform_hint,  simplify_cast,
                                         reduction_to_reshape, square_by_multiplying};
  for (const Simplifier::Rule rule : algebra_rules()) rules.push_back(rule);
  return without_unused_work(
      Simplifier::run(std::move(graph), std::move(rules), Simplifier::Stage::final));
}

// Makes the widening casts of an f32 that Plait rounded to a half type read the f32 itself. All
// readers must see the same bits, so one reader of another kind keeps the rounding for all. Equal
// casts must have been merged, for the same reason. Returns whether anything changed.
bool skip_round_trips(GraphData& graph) {
  const auto widens = [&](const Node& node) {
    const DType dtype = graph.types[node.results[0]].dtype;
    return node.op == Op::cast && (dtype == f32 || dtype == f64);
  };
  std::vector<bool> is_read_as_is(graph.types.size());
  for (const NamedValue& output : graph.outputs) is_read_as_is[output.value] = true;
  for (const Node& node : graph.nodes) {
    if (widens(node)) continue;
    for (const ValueId operand : node.operands) is_read_as_is[operand] = true;
  }

  const std::vector<NodeId> producers = find_producers(graph);
  bool changed = false;
  for (Node& node : graph.nodes) {
    if (!widens(node)) continue;
    ValueId& half = node.operands[0];
    if (!is_half(graph.types[half].dtype) || is_read_as_is[half] || producers[half] == kNoNode) {
      continue;
    }
    const Node& rounding = graph.nodes[producers[half]];
    if (rounding.op == Op::cast && rounding.attributes.text("reason") != kUserCast &&
        graph.types[rounding.operands[0]].dtype == f32) {
      half = rounding.operands[0];
      changed = true;
    }
  }
  return changed;
}

}  // namespace

GraphData simplify_for_execution(GraphData graph, bool relaxed) {
  graph = simplified(std::move(graph));
  if (relaxed && skip_round_trips(graph)) graph = simplified(std::move(graph));
  if (take_sums_in_scans(graph)) graph = simplified(std::move(graph));
  rewrite_subgraphs(graph, [&](GraphData subgraph) {
    return simplify_for_execution(std::move(subgraph), relaxed);
  });
  if (hoist_shared_casts(graph)) graph = simplified(std::move(graph));
  return graph;
}

}  // namespace plait::internal
