#include "plait/rewrite/autodiff/subgraphs/dependence.h"

#include <algorithm>

#include "plait/rewrite/autodiff/rules/vjp_rules.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

struct ReachedInLoop {
  Flags inputs;   // of the body
  Flags results;  // of the loop
};

ReachedInLoop reached_in_loop(const Attributes& loop, Flags inputs, Flow flow) {
  const bool condition_counts = flow == Flow::values && loop.find("condition") != nullptr;
  for (;;) {
    Flags results = reached_outputs(subgraph_of(loop), inputs, flow);
    const bool decides_count =
        condition_counts && reached_outputs(subgraph_of(loop, "condition"), inputs, flow)[0];
    const Flags before = inputs;
    for (int64_t i = 0; i < loop.integer("carries"); ++i) {
      results[i] = results[i] || inputs[i] || decides_count;
      inputs[i] = results[i];
    }
    if (inputs == before) return {inputs, results};
  }
}

Flags reached_results(const Node& node, const Flags& operands, Flow flow) {
  switch (node.op) {
    case Op::barrier:
      return operands;
    case Op::checkpoint:
    case Op::composite:
      return reached_outputs(subgraph_of(node.attributes), operands, flow);
    case Op::scan:
    case Op::while_loop:
      return reached_in_loop(node.attributes, operands, flow).results;
    default:
      break;
  }
  if (node.op == Op::cond && !operands[0]) {
    const Flags inputs(operands.begin() + 1, operands.end());
    return either_set(reached_outputs(subgraph_of(node.attributes, "if_true"), inputs, flow),
                      reached_outputs(subgraph_of(node.attributes, "if_false"), inputs, flow));
  }
  Flags all(node.results.size(), flow == Flow::values || !has_zero_derivative(node.op));
  return all;
}

}  // namespace

Flags reached_values(const GraphData& graph, const Flags& inputs, Flow flow) {
  Flags reached(graph.types.size());
  for (size_t i = 0; i < inputs.size(); ++i) reached[graph.inputs[i].value] = inputs[i];
  for (const Node& node : graph.nodes) {
    Flags operands;
    for (const ValueId operand : node.operands) operands.push_back(reached[operand]);
    if (!any_set(operands)) continue;
    const Flags results = reached_results(node, operands, flow);
    for (size_t i = 0; i < results.size(); ++i) {
      const ValueId result = node.results[i];
      reached[result] = results[i] && (flow == Flow::values || is_float(graph.types[result].dtype));
    }
  }
  return reached;
}

Flags reached_outputs(const GraphData& graph, const Flags& inputs, Flow flow) {
  const Flags values = reached_values(graph, inputs, flow);
  Flags outputs;
  for (const NamedValue& output : graph.outputs) outputs.push_back(values[output.value]);
  return outputs;
}

Flags reached_loop_inputs(const Attributes& loop, Flags operands, Flow flow) {
  return reached_in_loop(loop, std::move(operands), flow).inputs;
}

}  // namespace plait::internal
