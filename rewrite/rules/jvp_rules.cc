#include "plait/rewrite/rules/jvp_rules.h"

#include <string>
#include <utility>

#include "plait/rewrite/decompose.h"
#include "plait/rewrite/forward_mode.h"
#include "plait/rewrite/reverse_mode.h"
#include "plait/rewrite/rules/vjp_rules.h"
#include "plait/trace/ops.h"
#include "plait/trace/replayer.h"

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

// The rules below derive a small graph in a scratch trace, and replay what the tangents need of it.
// `compile` merges what that repeats of the forward pass.

std::vector<std::string> numbered_names(size_t count) {
  std::vector<std::string> names;
  names.reserve(count);
  for (size_t i = 0; i < count; ++i) names.push_back(absl::StrCat("result", i));
  return names;
}

// The graph from the node's operands to `body(operands)`.
template <class Body>
GraphData scratch_graph(const JvpSite& s, const Body& body) {
  Trace scratch(Trace::Kind::root);
  const Rewriting origin(s.node, kJvp);
  Tensors operands;
  for (const Tensor& operand : s.operands) {
    operands.push_back(scratch.add_input(absl::StrCat("operand", operands.size()), operand.type()));
  }
  const Tensors results = body(operands);
  return scratch.finish(results, numbered_names(results.size()));
}

// A graph that leaves out the outputs that are symbolic zeros.
struct SparseGraph {
  GraphData graph;
  std::vector<size_t> positions;  // of its outputs, among all
};

// `pass` is a ForwardMode or a ReverseMode.
template <class Pass>
SparseGraph nonzero_outputs(Pass& pass, const Tangents& values) {
  Tensors outputs;
  std::vector<size_t> positions;
  for (size_t i = 0; i < values.size(); ++i) {
    if (!values[i].has_value()) continue;
    outputs.push_back(*values[i]);
    positions.push_back(i);
  }
  return {without_dead_nodes(pass.joint_graph(outputs, numbered_names(outputs.size()))),
          std::move(positions)};
}

SparseGraph pushforward_of(const GraphData& graph, const std::vector<size_t>& wrt) {
  ForwardMode forward(graph, wrt);
  Tangents tangents;
  for (size_t i = 0; i < graph.outputs.size(); ++i) tangents.push_back(forward.tangent(i));
  return nonzero_outputs(forward, tangents);
}

// The new inputs are the cotangents of the `seeded` outputs. Positions count within `wrt`.
SparseGraph pullback_of(const GraphData& graph, const std::vector<size_t>& wrt,
                        const std::vector<size_t>& seeded) {
  ReverseMode reverse(graph, wrt);
  for (const size_t output : seeded) {
    reverse.seed_with_new_input(output, absl::StrCat("seed", graph.inputs.size() + output));
  }
  reverse.sweep();
  Cotangents cotangents;
  for (const size_t input : wrt) cotangents.push_back(reverse.cotangent(input));
  return nonzero_outputs(reverse, cotangents);
}

Tangents by_decomposition(const JvpSite& s) {
  const GraphData decomposition = scratch_graph(s, [&](const Tensors& operands) {
    return decompose(s.node.op, operands, s.node.attributes);
  });
  const std::vector<size_t> moving = moving_operands(s);
  const SparseGraph pushforward = pushforward_of(decomposition, moving);
  Tensors inputs = s.operands;
  for (const size_t i : moving) inputs.push_back(s.tangents[i].value());
  const Tensors outputs = replay_graph(pushforward.graph, inputs);
  Tangents tangents(s.results.size());
  for (size_t i = 0; i < outputs.size(); ++i) tangents[pushforward.positions[i]] = outputs[i];
  return tangents;
}

// A pullback is linear in its cotangents, and its own pullback by those is the pushforward. So the
// vjp rule alone decides what happens at ties.
Tangents by_transposed_vjp(const JvpSite& s) {
  const GraphData alone = scratch_graph(s, [&](const Tensors& operands) {
    return Trace::current().append(s.node.op, operands, s.node.attributes);
  });
  Tensors inputs = s.operands;
  std::vector<size_t> float_results;
  std::vector<size_t> cotangent_inputs;
  for (size_t i = 0; i < s.results.size(); ++i) {
    if (!is_float(s.results[i].dtype())) continue;
    float_results.push_back(i);
    cotangent_inputs.push_back(inputs.size());
    inputs.push_back(s.results[i]);  // By linearity, any value of this type will do.
  }
  const std::vector<size_t> moving = moving_operands(s);
  const SparseGraph pullback = pullback_of(alone, moving, float_results);
  std::vector<size_t> all_outputs;
  for (const size_t position : pullback.positions) {
    all_outputs.push_back(all_outputs.size());
    inputs.push_back(s.tangents[moving[position]].value());
  }
  SparseGraph pushforward = pullback_of(pullback.graph, cotangent_inputs, all_outputs);
  for (Node& node : pushforward.graph.nodes) {
    node.provenance.made_by = kJvp;
    node.provenance.forward = kNoNode;
  }
  const Tensors outputs = replay_graph(pushforward.graph, inputs);
  Tangents tangents(s.results.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    tangents[float_results[pushforward.positions[i]]] = outputs[i];
  }
  return tangents;
}

JvpRule rule_of_family(Op op) {
  if (has_decomposition(op)) return by_decomposition;
  if (info(op).family == Family::contraction) return by_product_rule;
  if (info(op).family == Family::view) return linear_in_data;
  if (find_vjp_rule(op) == nullptr) return nullptr;
  return info(op).family == Family::elementwise ? by_partials : by_transposed_vjp;
}

}  // namespace

JvpRule find_jvp_rule(Op op) {
  switch (op) {
    case Op::cast:
    case Op::sum:
    case Op::mean:
    case Op::fold:
    case Op::avg_pool:
    case Op::gather:
    case Op::scatter_add:
      return linear_in_data;
    case Op::pad:
      return pad_with_zeros;
    case Op::bias_add:
      return bias_add_tangent;
    case Op::conv_transpose:
      return by_product_rule;
    case Op::max_pool:  // Its decomposition would share among ties, where grad takes the first.
      return by_transposed_vjp;
    default:
      return rule_of_family(op);
  }
}

}  // namespace plait::internal
