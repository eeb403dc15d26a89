#include "plait/rewrite/autodiff/forward_mode.h"

#include <algorithm>

#include "plait/rewrite/autodiff/differentiated_inputs.h"
#include "plait/rewrite/autodiff/rules/vjp_rules.h"
#include "plait/trace/ops/create.h"

namespace plait::internal {

ForwardMode::ForwardMode(const GraphData& graph, const std::vector<size_t>& wrt)
    : graph_(graph),
      values_(graph, add_inputs_of(graph)),
      producers_(find_producers(graph)),
      tangents_(graph.types.size()) {
  UniqueNames unique(names_of(graph.inputs));
  for (const size_t input : wrt) {
    const auto& [name, value] = graph.inputs[input];
    if (tangents_[value].has_value()) continue;  // It was chosen twice.
    tangents_[value] = trace_.add_input(unique.claim("tangent." + name), graph.types[value]);
  }
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    copy(id);
    if (has_tangents(graph.nodes[id])) differentiate(id);
  }
}

// A replay would derive promotions again, and the rules need the operands that the node reads.
void ForwardMode::copy(NodeId id) {
  const Node& node = graph_.nodes[id];
  const Rewriting in_place_of = values_.rewriting(id);
  values_.bind(id, trace_.append(node.op, values_.tensors_of(node.operands), node.attributes));
}

bool ForwardMode::has_tangents(const Node& node) const {
  const auto moves = [&](ValueId value) { return tangents_[value].has_value(); };
  const auto holds_floats = [&](ValueId value) { return is_float(graph_.types[value].dtype); };
  return !has_zero_derivative(node.op) && std::ranges::any_of(node.operands, moves) &&
         std::ranges::any_of(node.results, holds_floats);
}

JvpSite ForwardMode::site_of(const Node& node) const {
  JvpSite site{.node = node,
               .operands = values_.tensors_of(node.operands),
               .results = values_.tensors_of(node.results)};
  for (const ValueId operand : node.operands) {
    site.tangents.push_back(tangents_[operand]);
    const NodeId source = producers_[operand];
    std::optional<double>& number = site.numbers.emplace_back();
    if (source != kNoNode && graph_.nodes[source].op == Op::literal) {
      number = graph_.nodes[source].attributes.scalar("value").to_double();
    }
  }
  return site;
}

void ForwardMode::differentiate(NodeId id) {
  const Node& node = graph_.nodes[id];
  const Rewriting origin(node, kJvp);
  const JvpRule rule = find_jvp_rule(node.op);
  if (rule == nullptr) {
    fail_with(absl::StatusCode::kUnimplemented, location_prefix(node.provenance), "jvp: the op ",
              info(node.op).name, " has no derivative rule.");
  }
  const Tangents tangents = rule(site_of(node));
  for (size_t i = 0; i < node.results.size(); ++i) {
    const Tangent& given = tangents.at(i);
    if (!given.has_value()) continue;
    const TensorType& primal = graph_.types[node.results[i]];
    if (given->shape() != primal.shape) {
      fail_internal("the jvp rule of ", info(node.op).name, " gives ", to_string(given->type()),
                    " for the result ", to_string(primal), ".");
    }
    tangents_[node.results[i]] = trace_.cast_if_needed(*given, primal.dtype, kRuleCast);
  }
  for (size_t i = node.results.size(); i < tangents.size(); ++i) {
    values_[node.results[i - node.results.size()]] = tangents[i].value();
  }
}

Tensor ForwardMode::dense_tangent(size_t output) const {
  if (const Tangent& known = tangent(output); known.has_value()) return *known;
  const ValueId value = graph_.outputs[output].value;
  const NodeId id = producers_[value];
  const Rewriting origin(id == kNoNode ? Node() : graph_.nodes[id], kJvp);
  return zeros(graph_.types[value].shape, graph_.types[value].dtype);
}

GraphData ForwardMode::joint_graph(const Tensors& outputs, const std::vector<std::string>& names) {
  GraphData joint = trace_.finish(outputs, names);
  joint.inherit_from(graph_);
  return joint;
}

}  // namespace plait::internal
