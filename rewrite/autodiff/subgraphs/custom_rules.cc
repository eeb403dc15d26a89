// A custom rule is applied as it is in its own mode, and transposed in the other.
#include "plait/rewrite/autodiff/derived_graph.h"
#include "plait/rewrite/autodiff/subgraphs/dependence.h"
#include "plait/rewrite/autodiff/subgraphs/derivatives.h"
#include "plait/rewrite/autodiff/subgraphs/linearity.h"
#include "plait/rewrite/subgraphs/unused_work.h"
#include "plait/trace/custom_registry.h"
#include "plait/trace/ops/create.h"
#include "plait/trace/ops/elementwise.h"

namespace plait::internal {
namespace {

// A rule is linear in its last inputs: the cotangents or the tangents.
struct CustomRule {
  const Node& node;
  bool is_vjp;
  Graph held;
  Tensors point;    // its other inputs: the node's operands and results
  Tensors primals;  // by linear input

  const GraphData& graph() const { return held.data(); }
  Tensors inputs(const SparseTensors& seeds) const {
    return chained(point, with_zeros(seeds, primals, Flags(seeds.size(), true)));
  }
  Flags by_input(const Flags& linear) const { return chained(Flags(point.size()), linear); }
};

// A registered rule is captured only now, so it may call its own op.
Graph captured_rule(const Node& node, bool is_vjp, const Tensors& operands,
                    const Tensors& results) {
  const BoundCustomOp op = custom_op_of(node);
  const Types given = types_of(is_vjp ? results : operands);
  const Types wanted = types_of(is_vjp ? operands : results);
  const char* name = is_vjp ? "vjp" : "jvp";
  const auto apply = [&](const Tensors& inputs) {
    Cursor<Tensor> list(inputs);
    const CustomSite site{signature_of(node.attributes, types_of(operands)),
                          list.next(operands.size()), list.next(results.size())};
    Tensors derivatives =
        op.call([&] { return call_users(is_vjp ? op->vjp : op->jvp, site, list.rest()); });
    if (derivatives.size() != wanted.size()) {
      op.fail_here("`", name, "` gives ", derivatives.size(), " tensor(s), but the call has ",
                   wanted.size(), is_vjp ? " operand(s)." : " result(s).");
    }
    for (size_t i = 0; i < wanted.size(); ++i) {
      const auto& [dtype, shape] = wanted[i];
      Tensor& one = derivatives[i];
      if (Trace::is_unassigned(one) || !is_float(dtype)) one = zeros(shape, dtype);
      if (one.shape() != shape || is_float(one.dtype()) != is_float(dtype)) {
        op.fail_here("`", name, "` gives ", to_string(one.type()), " for ", to_string(wanted[i]),
                     ".");
      }
      one = Trace::current().cast_if_needed(one, dtype, kRuleCast);
    }
    return derivatives;
  };
  return Graph(
      scratch_graph(node, "", chained(types_of(operands), types_of(results), given), apply));
}

size_t count_arguments(const Node& node) {
  return node.op == Op::custom_call ? node.operands.size() : node.attributes.integer("arguments");
}

// That of the mode which is asked for, if there is one.
CustomRule rule_of(const Node& node, const Tensors& operands, const Tensors& results,
                   bool in_reverse) {
  bool is_vjp = node.op == Op::custom_vjp;
  if (node.op == Op::custom_call) {
    const BoundCustomOp op = custom_op_of(node);
    if (!op->vjp && !op->jvp) {
      op.fail_here(
          "it has no derivative.\nRegister it with `vjp` or `jvp`, or give it stop_gradient of its "
          "operands.");
    }
    is_vjp = !op->jvp || (op->vjp && in_reverse);
  }
  return {node, is_vjp,
          node.op == Op::custom_call ? captured_rule(node, is_vjp, operands, results)
                                     : node.attributes.graph("rule"),
          chained(operands, results),
          is_vjp ? results : Cursor(operands).next(count_arguments(node))};
}

SparseTensors apply_directly(const CustomRule& rule, const SparseTensors& seeds,
                             const Flags& wanted) {
  if (!any_set(presence_of(seeds))) return SparseTensors(wanted.size());
  return SparseGraph{with_only_outputs(rule.graph(), wanted), wanted}.replay(rule.inputs(seeds));
}

[[noreturn]] void fail_as_not_linear(const CustomRule& rule) {
  const Node& node = rule.node;
  const bool is_vjp = rule.is_vjp;
  if (node.op == Op::custom_call) {
    custom_op_of(node).fail_here(
        "`", is_vjp ? "vjp" : "jvp",
        "` cannot be transposed: it is not linear, or hides that in a custom call.\nRegister `",
        is_vjp ? "jvp" : "vjp", "` too.");
  }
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
  if (!is_linear_in(with_only_outputs(rule.graph(), seeded), linear)) fail_as_not_linear(rule);
  const SparseGraph transposed = pullback_of(rule.graph(), rule.by_input(wanted), seeded);
  // A custom rule within the rule may read the point although its function is linear.
  if (any_set(reached_outputs(transposed.graph, linear, Flow::values))) {
    fail_as_not_linear(rule);
  }
  Cursor<std::optional<Tensor>> by_input(
      transposed.replay(chained(rule.inputs(SparseTensors(wanted.size())), without_gaps(seeds))));
  by_input.next(rule.point.size());
  return by_input.rest();
}

// The rule says nothing about a captured tensor, and the function's own derivative is what the
// rule was written to replace.
void refuse_captured(const Node& node, Flags is_differentiated) {
  std::fill_n(is_differentiated.begin(), count_arguments(node), false);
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
  const CustomRule rule = rule_of(s.node, s.operands, s.results, /*in_reverse=*/true);
  const Flags arguments = Cursor(s.needed).next(count_arguments(s.node));
  Cotangents cotangents =
      (rule.is_vjp ? apply_directly : apply_transposed)(rule, s.cotangents, arguments);
  cotangents.resize(s.operands.size());
  return cotangents;
}

Tangents custom_tangents(const JvpSite& s) {
  refuse_captured(s.node, presence_of(s.tangents));
  const CustomRule rule = rule_of(s.node, s.operands, s.results, /*in_reverse=*/false);
  const Tangents arguments = Cursor(s.tangents).next(count_arguments(s.node));
  return (rule.is_vjp ? apply_transposed : apply_directly)(rule, arguments,
                                                           floats_among(s.results));
}

}  // namespace plait::internal
