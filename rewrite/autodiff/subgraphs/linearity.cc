#include "plait/rewrite/autodiff/subgraphs/linearity.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "plait/rewrite/autodiff/derived_graph.h"
#include "plait/rewrite/decompose/decompose.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

// How a value depends on the flagged inputs.
enum class Form : uint8_t {
  zero,
  constant,
  linear,
  // Under a mapped predicate, vmap fills the examples whose results it drops with
  // where(_, x, take(stop_gradient(x))). These two follow that. No other use of them is linear.
  stopped,
  stand_in,
  other,
};

using Forms = std::vector<Form>;

Forms output_forms(const GraphData& graph, const Forms& inputs);

bool is_fixed(Form form) { return form == Form::zero || form == Form::constant; }
bool is_linear(Form form) { return form == Form::zero || form == Form::linear; }

// Also the form of a choice between the two.
Form sum_of(Form a, Form b) {
  if (a == Form::zero || a == b) return b;
  return b == Form::zero ? a : Form::other;
}

Form product_of(Form a, Form b) {
  if (a == Form::zero || b == Form::zero) return Form::zero;
  if (a == Form::constant) return b;
  return b == Form::constant ? a : Form::other;
}

Form nonlinear_in(const Forms& operands) {
  return std::ranges::all_of(operands, is_fixed) ? Form::constant : Form::other;
}

Form form_of_value(const Node& node) {
  return node.attributes.scalar("value").to_double() == 0 ? Form::zero : Form::constant;
}

// For an op that adds up or moves its data, as indices or a condition may direct.
Form combination_of(const Node& node, const Forms& operands) {
  Form total = Form::zero;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (info(node.op).is_data(i)) {
      total = sum_of(total, operands[i]);
    } else if (!is_fixed(operands[i])) {
      return Form::other;
    }
  }
  return total;
}

Form primitive_form(const Node& node, const Forms& operands, DType result) {
  const Form first = operands.empty() ? Form::constant : operands[0];
  switch (node.op) {
    case Op::literal:
    case Op::full:
      return form_of_value(node);
    case Op::pad:
      return sum_of(first, form_of_value(node));
    case Op::cast:
      return is_float(result) || is_fixed(first) ? first : Form::other;
    case Op::stop_gradient:
      return first == Form::linear ? Form::stopped : first;
    case Op::divide:
      return product_of(first, nonlinear_in({operands[1]}));
    case Op::triangular_solve:
      return product_of(operands[1], nonlinear_in({first}));
    case Op::gather:
      return first == Form::stopped ? Form::stand_in : combination_of(node, operands);
    case Op::where:
      return combination_of(
          node, {first, operands[1], operands[2] == Form::stand_in ? Form::linear : operands[2]});
    default:
      break;
  }
  const OpInfo& op = info(node.op);
  if (op.has(Trait::bilinear)) return product_of(first, operands[1]);
  return op.has(Trait::linear) ? combination_of(node, operands) : nonlinear_in(operands);
}

Forms cond_forms(const Attributes& cond, const Forms& operands) {
  const Forms inputs(operands.begin() + 1, operands.end());
  Forms results = output_forms(subgraph_of(cond, "if_true"), inputs);
  const Forms if_false = output_forms(subgraph_of(cond, "if_false"), inputs);
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = is_fixed(operands[0]) ? sum_of(results[i], if_false[i]) : Form::other;
  }
  return results;
}

Forms loop_forms(const Attributes& loop, Forms inputs) {
  Forms results;
  Forms before;
  do {
    before = inputs;
    results = output_forms(subgraph_of(loop), inputs);
    for (int64_t i = 0; i < loop.integer("carries"); ++i) {
      inputs[i] = results[i] = sum_of(inputs[i], results[i]);
    }
  } while (inputs != before);
  if (loop.find("condition") != nullptr &&
      !is_fixed(output_forms(subgraph_of(loop, "condition"), inputs)[0])) {
    std::ranges::fill(results, Form::other);
  }
  return results;
}

Forms result_forms(const GraphData& graph, const Node& node, const Forms& operands) {
  if (node.op == Op::barrier) return operands;
  if (node.op == Op::cond) return cond_forms(node.attributes, operands);
  const Family family = info(node.op).family;
  if (family == Family::control) return loop_forms(node.attributes, operands);
  if (family == Family::call) return output_forms(subgraph_of(node.attributes), operands);
  const auto is_constant = [](Form form) { return form == Form::constant; };
  if (has_decomposition(node.op) && !std::ranges::all_of(operands, is_constant)) {
    return output_forms(decomposition_graph(node, "grad", graph.types_of(node.operands)), operands);
  }
  Forms same(node.results.size(),
             primitive_form(node, operands, graph.types[node.results[0]].dtype));
  return same;
}

// This recurses once for each level of nesting, not for each node.
Forms output_forms(const GraphData& graph, const Forms& inputs) {
  Forms forms(graph.types.size());
  for (size_t i = 0; i < inputs.size(); ++i) forms[graph.inputs[i].value] = inputs[i];
  for (const Node& node : graph.nodes) {
    Forms operands;
    for (const ValueId operand : node.operands) operands.push_back(forms[operand]);
    const Forms results = result_forms(graph, node, operands);
    for (size_t i = 0; i < results.size(); ++i) {
      const ValueId result = node.results[i];
      forms[result] = graph.types[result].num_elements() == 0 ? Form::zero : results[i];
    }
  }
  Forms outputs;
  for (const NamedValue& output : graph.outputs) outputs.push_back(forms[output.value]);
  return outputs;
}

}  // namespace

bool is_linear_in(const GraphData& graph, const Flags& inputs) {
  Forms forms;
  for (const bool is_flagged : inputs) forms.push_back(is_flagged ? Form::linear : Form::constant);
  return std::ranges::all_of(output_forms(graph, forms), is_linear);
}

}  // namespace plait::internal
