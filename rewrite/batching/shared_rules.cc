#include "plait/rewrite/batching/shared_rules.h"

#include "plait/rewrite/autodiff/subgraphs/dependence.h"
#include "plait/rewrite/autodiff/subgraphs/linearity.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

bool has_nonlinear_rule(const GraphData& graph, const Node& node) {
  Flags cotangents(node.operands.size() + node.results.size());
  for (const ValueId result : node.results) {
    cotangents.push_back(is_float(graph.types[result].dtype));
  }
  return !is_linear_in(subgraph_of(node.attributes, "rule"), cotangents);
}

bool holds_shared_rule(const Node& node, const Flags& mapped) {
  const auto is_in = [&](const char* subgraph, const Flags& inputs) {
    const SharedRules rules = find_shared_rules(subgraph_of(node.attributes, subgraph), inputs);
    return rules.some_are_nested || !rules.values.empty();
  };
  switch (node.op) {
    case Op::checkpoint:
    case Op::composite:
      return is_in("body", mapped);
    case Op::scan:
      return is_in("body", reached_loop_inputs(node.attributes, mapped, Flow::values));
    case Op::cond: {
      const Flags inputs(mapped.begin() + 1, mapped.end());
      return is_in("if_true", inputs) || is_in("if_false", inputs);
    }
    default:
      return false;
  }
}

}  // namespace

SharedRules find_shared_rules(const GraphData& graph, const Flags& mapped_inputs) {
  const Flags is_mapped = reached_values(graph, mapped_inputs, Flow::values);
  SharedRules rules;
  for (const Node& node : graph.nodes) {
    if (!holds_subgraphs(node.op)) continue;
    Flags operands;
    for (const ValueId operand : node.operands) operands.push_back(is_mapped[operand]);
    if (any_set(operands)) {
      rules.some_are_nested = rules.some_are_nested || holds_shared_rule(node, operands);
    } else if (node.op == Op::custom_vjp ? has_nonlinear_rule(graph, node)
                                         : holds_shared_rule(node, operands)) {
      rules.values.insert(rules.values.end(), node.results.begin(), node.results.end());
    }
  }
  return rules;
}

}  // namespace plait::internal
