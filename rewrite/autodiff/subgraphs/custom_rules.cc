// A custom rule is applied as it is in its own mode, and transposed in the other.
#include "plait/rewrite/autodiff/derived_graph.h"
#include "plait/rewrite/autodiff/subgraphs/dependence.h"
#include "plait/rewrite/autodiff/subgraphs/derivatives.h"
#include "plait/rewrite/autodiff/subgraphs/linearity.h"
#include "plait/rewrite/subgraphs/unused_work.h"
#include "plait/trace/ops/elementwise.h"

namespace plait::internal {
namespace {

// A rule is linear in its last inputs: the cotangents or the tangents.
struct CustomRule {
  const Node& node;
  Tensors point;    // its other inputs: the node's operands and results
  Tensors primals;  // by linear input

  const GraphData& graph() const { return subgraph_of(node.attributes, "rule"); }
  Tensors inputs(const SparseTensors& seeds) const {
    return chained(point, with_zeros(seeds, primals, Flags(seeds.size(), true)));
  }
  Flags by_input(const Flags& linear) const { return chained(Flags(point.size()), linear); }
};

CustomRule rule_of(const Node& node, const Tensors& operands, const Tensors& results) {
  return {node, chained(operands, results),
          node.op == Op::custom_vjp ? results
                                    : Cursor(operands).next(node.attributes.integer("arguments"))};
}

SparseTensors apply_directly(const CustomRule& rule, const SparseTensors& seeds,
                             const Flags& wanted) {
  if (!any_set(presence_of(seeds))) return SparseTensors(wanted.size());
  return SparseGraph{with_only_outputs(rule.graph(), wanted), wanted}.replay(rule.inputs(seeds));
}

[[noreturn]] void fail_as_not_linear(const Node& node) {
  const bool is_vjp = node.op == Op::custom_vjp;
  fail(location_prefix(node.provenance), info(node.op).name, ": ", is_vjp ? "forward" : "reverse",
       " mode has to transpose the rule, which is not linear in ",
       is_vjp ? "the cotangent.\nIs a term not multiplied by it? Otherwise use grad, vjp or jacrev."
              : "the tangents.\nIs a term not multiplied by one? Otherwise use jvp or jacfwd, or "
                "give a rule with custom_vjp.");
}

// The pullback of a linear function is its transpose, and is the same at every point. Any other
// function's would be a wrong derivative.
SparseTensors apply_transposed(const CustomRule& rule, const SparseTensors& seeds,
                               const Flags& wanted) {
  const Flags seeded = presence_of(seeds);
  if (!any_set(seeded) || !any_set(wanted)) return SparseTensors(wanted.size());
  const Flags linear = rule.by_input(floats_among(rule.primals));
  if (!is_linear_in(with_only_outputs(rule.graph(), seeded), linear)) fail_as_not_linear(rule.node);
  const SparseGraph transposed = pullback_of(rule.graph(), rule.by_input(wanted), seeded);
  // A custom rule within the rule may read the point although its function is linear.
  if (any_set(reached_outputs(transposed.graph, linear, Flow::values))) {
    fail_as_not_linear(rule.node);
  }
  Cursor<std::optional<Tensor>> by_input(
      transposed.replay(chained(rule.inputs(SparseTensors(wanted.size())), without_gaps(seeds))));
  by_input.next(rule.point.size());
  return by_input.rest();
}

// The rule says nothing about a captured tensor, and the function's own derivative is what the
// rule was written to replace.
void refuse_captured(const Node& node, Flags is_differentiated) {
  std::fill_n(is_differentiated.begin(), node.attributes.integer("arguments"), false);
  if (!any_set(is_differentiated) ||
      !any_set(
          reached_outputs(subgraph_of(node.attributes), is_differentiated, Flow::derivatives))) {
    return;
  }
  fail(location_prefix(node.provenance), info(node.op).name,
       ": the function captures a tensor that is being differentiated, for which the rule gives no "
       "derivative.\nPass it as an argument, or capture stop_gradient of it.");
}

}  // namespace

Cotangents custom_cotangents(Site s) {
  refuse_captured(s.node, s.needed);
  const CustomRule rule = rule_of(s.node, s.operands, s.results);
  const Flags arguments = Cursor(s.needed).next(s.node.attributes.integer("arguments"));
  Cotangents cotangents = s.node.op == Op::custom_vjp
                              ? apply_directly(rule, s.cotangents, arguments)
                              : apply_transposed(rule, s.cotangents, arguments);
  cotangents.resize(s.operands.size());
  return cotangents;
}

Tangents custom_tangents(const JvpSite& s) {
  refuse_captured(s.node, presence_of(s.tangents));
  const CustomRule rule = rule_of(s.node, s.operands, s.results);
  const Tangents arguments = Cursor(s.tangents).next(s.node.attributes.integer("arguments"));
  return s.node.op == Op::custom_jvp ? apply_directly(rule, arguments, floats_among(s.results))
                                     : apply_transposed(rule, arguments, floats_among(s.results));
}

}  // namespace plait::internal
