#include "plait/rewrite/autodiff/rules/jvp_rules.h"

#include <utility>

#include "plait/rewrite/autodiff/derived_graph.h"
#include "plait/rewrite/autodiff/rules/collective_rules.h"
#include "plait/rewrite/autodiff/rules/vjp_rules.h"
#include "plait/rewrite/autodiff/subgraphs/derivatives.h"
#include "plait/rewrite/decompose/decompose.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

std::vector<size_t> moving_operands(const JvpSite& s) {
  std::vector<size_t> positions;
  for (size_t i = 0; i < s.tangents.size(); ++i) {
    if (s.tangents[i].has_value()) positions.push_back(i);
  }
  return positions;
}

void accumulate(Tangent& total, const Tensor& term) {
  total = total.has_value() ? *total + term : term;
}

Tensor same_op_on(const Tensors& operands, const JvpSite& s) {
  return Trace::current().append(s.node.op, operands, s.node.attributes)[0];
}

// The Jacobian is diagonal, so a vjp partial multiplies a tangent just as it does a cotangent.
Tangents by_partials(const JvpSite& s) {
  const VjpRule& rule = *find_vjp_rule(s.node.op);
  VjpSite site{.node = s.node, .operands = s.operands, .numbers = s.numbers};
  site.a = s.operands[0];
  if (s.operands.size() > 1) site.b = s.operands[1];
  site.y = s.results[0];
  Tangent total;
  for (const size_t i : moving_operands(s)) {
    site.needed.assign(s.operands.size(), false);
    site.needed[i] = true;
    site.g = s.tangents[i].value();
    site.cotangents = {site.g};
    if (const Cotangent term = rule(site).at(i)) accumulate(total, *term);
  }
  if (total.has_value()) total = broadcast_to(*total, site.y.shape());
  return {total};
}

Tangents linear_in_data(const JvpSite& s) {
  Tensors operands = s.operands;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!info(s.node.op).is_data(i)) continue;
    operands[i] = s.tangents[i].has_value() ? *s.tangents[i] : zeros_like(operands[i]);
  }
  return {same_op_on(operands, s)};
}

Tangents pad_with_zeros(const JvpSite& s) {
  return {record(Op::pad, {s.tangents[0].value()},
                 s.node.attributes.without("value").with("value", to_attribute(0)))};
}

// With a plain addition, a later autocast would widen the tangent to the bias's type.
Tangents bias_add_tangent(const JvpSite& s) {
  return moving_operands(s).size() == 2 ? linear_in_data(s) : by_partials(s);
}

Tangents by_product_rule(const JvpSite& s) {
  Tangent total;
  for (const size_t i : moving_operands(s)) {
    Tensors operands = s.operands;
    operands[i] = s.tangents[i].value();
    accumulate(total, same_op_on(operands, s));
  }
  return {total};
}

// The product rule. The bias's tangent joins the first product, and so takes that one's type under
// a later autocast.
Tangents linear_tangent(const JvpSite& s) {
  Tangent bias = s.tangents[2];
  Tangent total;
  for (size_t i = 0; i < 2; ++i) {
    if (!s.tangents[i].has_value()) continue;
    Tensors operands = {s.operands[0], s.operands[1]};
    operands[i] = s.tangents[i].value();
    if (bias.has_value()) operands.push_back(*std::exchange(bias, std::nullopt));
    const Op op = operands.size() == 3 ? Op::linear : Op::dot_general;
    accumulate(total, Trace::current().append(op, operands, s.node.attributes)[0]);
  }
  return {broadcast_to(total.has_value() ? *total : *bias, s.results[0].shape())};
}

Tangents tapped_tangent(const JvpSite& s) {
  if (!s.tangents[0].has_value()) return {std::nullopt};
  return {record(Op::tap, {*s.tangents[0], s.results[0]},
                 {{"name", "tangent." + s.node.attributes.text("name")}})};
}

Tangents by_decomposition(const JvpSite& s) {
  return push_forward_through(decomposition_graph(s.node, kJvp, types_of(s.operands)), s.operands,
                              s.tangents);
}

// A pullback is linear in its cotangents, and its own pullback by those is the pushforward. So the
// vjp rule alone decides what happens at ties.
Tangents by_transposed_vjp(const JvpSite& s) {
  const GraphData alone =
      scratch_graph(s.node, kJvp, types_of(s.operands), [&](const Tensors& operands) {
        return Trace::current().append(s.node.op, operands, s.node.attributes);
      });
  const Flags floats = floats_among(s.results);
  const Tensors seeds = flagged(s.results, floats);  // By linearity, any values will do.
  const SparseGraph pullback = pullback_of(alone, presence_of(s.tangents), floats);
  SparseGraph pushforward =
      pullback_of(pullback.graph, chained(Flags(s.operands.size()), Flags(seeds.size(), true)),
                  Flags(pullback.graph.outputs.size(), true));
  for (Node& node : pushforward.graph.nodes) {
    node.provenance.made_by = kJvp;
    node.provenance.forward = kNoNode;
  }
  Cursor<Tangent> by_input(pushforward.replay(
      chained(s.operands, seeds, without_gaps(flagged(s.tangents, pullback.has_output)))));
  by_input.next(s.operands.size());
  Tangents tangents(s.results.size());
  for (size_t i = 0; i < tangents.size(); ++i) {
    if (floats[i]) tangents[i] = by_input.next(1)[0];
  }
  return tangents;
}

JvpRule rule_by_traits(const OpInfo& op) {
  if (const JvpRule rule = find_subgraph_jvp_rule(op.op)) return rule;
  if (op.has(Trait::flat) || !has_vjp_rule(op.op)) return nullptr;
  if (op.family == Family::collective) return collective_tangents;
  if (op.family == Family::elementwise) return by_partials;
  if (op.has(Trait::linear)) return linear_in_data;
  if (op.has(Trait::bilinear)) return by_product_rule;
  return has_decomposition(op.op) ? by_decomposition : by_transposed_vjp;
}

}  // namespace

JvpRule find_jvp_rule(Op op) {
  switch (op) {
    case Op::cast:
      return linear_in_data;
    case Op::pad:
      return pad_with_zeros;
    case Op::bias_add:
      return bias_add_tangent;
    case Op::linear:
      return linear_tangent;
    case Op::tap:
      return tapped_tangent;
    case Op::max_pool:  // Its decomposition would share among ties, where grad takes the first.
    case Op::solve:     // The factors of these have derivatives at fewer matrices than they do.
    case Op::det:
    case Op::log_abs_det:
    case Op::cofactors:
    case Op::pinv:
      return by_transposed_vjp;
    default:
      return rule_by_traits(info(op));
  }
}

}  // namespace plait::internal
