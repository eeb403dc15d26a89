#include "plait/rewrite/autodiff/reverse_mode.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "plait/rewrite/autodiff/subgraphs/dependence.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

constexpr const char* kMadeBy = "grad";

Flags flags_at(const std::vector<size_t>& positions, size_t count) {
  Flags flags(count);
  for (const size_t position : positions) flags[position] = true;
  return flags;
}

}  // namespace

ReverseMode::ReverseMode(const GraphData& graph, const std::vector<size_t>& wrt)
    : graph_(graph),
      values_(trace_.adopt(graph)),
      producers_(find_producers(graph)),
      active_(reached_values(graph, flags_at(wrt, graph.inputs.size()), Flow::derivatives)),
      sums_(graph.types.size()),
      cotangents_(graph.types.size()) {}

Rewriting ReverseMode::at_definition(ValueId value) const {
  const NodeId id = producers_[value];
  if (id == kNoNode) return Rewriting(Node(), kMadeBy);
  return Rewriting(graph_.nodes[id], kMadeBy, id);
}

void ReverseMode::seed_with_one(size_t output) {
  const ValueId value = graph_.outputs[output].value;
  const Rewriting origin = at_definition(value);
  accumulate(value, ones_like(values_[value]));
}

void ReverseMode::seed_with_new_input(size_t output, std::string name) {
  const ValueId value = graph_.outputs[output].value;
  const Rewriting origin = at_definition(value);
  accumulate(value, trace_.add_input(std::move(name), graph_.types[value]));
}

void ReverseMode::accumulate(ValueId value, const Tensor& term) {
  if (active_[value]) sums_[value].add(term);
}

// The order decides how cotangents are added up, so it must not be the order of recording.
void ReverseMode::sweep() {
  const auto has_cotangent = [&](ValueId value) { return cotangents_[value].has_value(); };
  const std::vector<NodeId> order = canonical_order(graph_);
  for (const NodeId id : std::views::reverse(order)) {
    const ValueIds& results = graph_.nodes[id].results;
    for (const ValueId result : results) cotangents_[result] = sums_[result].total();
    if (std::ranges::any_of(results, has_cotangent)) differentiate(id);
  }
  for (const NamedValue& input : graph_.inputs) {
    cotangents_[input.value] = sums_[input.value].total();
  }
}

VjpSite ReverseMode::site_of(NodeId id) const {
  const Node& node = graph_.nodes[id];
  VjpSite site{.node = node, .id = id};
  for (const ValueId operand : node.operands) {
    site.operands.push_back(values_[operand]);
    site.needed.push_back(active_[operand]);
    const NodeId source = producers_[operand];
    std::optional<double>& number = site.numbers.emplace_back();
    if (source != kNoNode && graph_.nodes[source].op == Op::literal) {
      number = graph_.nodes[source].attributes.scalar("value").to_double();
    }
  }
  for (const ValueId result : node.results) {
    site.results.push_back(values_[result]);
    site.cotangents.push_back(cotangents_[result]);
  }
  site.a = site.operands[0];
  if (site.operands.size() > 1) site.b = site.operands[1];
  site.y = values_[node.results[0]];
  site.g = site.cotangents[0].value_or(Tensor());
  return site;
}

void ReverseMode::differentiate(NodeId id) {
  const Node& node = graph_.nodes[id];
  const Rewriting origin(node, kMadeBy, id);
  if (has_sparse_cotangent(node.op)) {
    sums_[node.operands[0]].add_sparse(site_of(id));
    return;
  }
  const VjpRule* rule = find_vjp_rule(node.op);
  if (rule == nullptr) {
    fail_with(absl::StatusCode::kUnimplemented, location_prefix(node.provenance), "grad: the op ",
              info(node.op).name, " has no derivative rule.");
  }
  const Cotangents terms = (*rule)(site_of(id));
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const ValueId operand = node.operands[i];
    const Cotangent& term = terms.at(i);
    if (!active_[operand] || !term.has_value()) continue;
    const TensorType& primal = graph_.types[operand];
    const Tensor summed =
        info(node.op).family == Family::elementwise ? sum_to_shape(*term, primal.shape) : *term;
    if (summed.shape() != primal.shape) {
      fail_internal("the derivative rule of ", info(node.op).name, " gives ",
                    to_string(summed.type()), " for the operand ", to_string(primal), ".");
    }
    accumulate(operand, trace_.cast_if_needed(summed, primal.dtype, kRuleCast));
  }
}

Tensor ReverseMode::gradient(size_t input) const {
  const ValueId value = graph_.inputs[input].value;
  if (const Cotangent& total = cotangents_[value]; total.has_value()) return *total;
  const Rewriting origin = at_definition(value);
  return zeros_like(values_[value]);
}

GraphData ReverseMode::joint_graph(const Tensors& outputs, const std::vector<std::string>& names) {
  GraphData joint = trace_.graph();
  joint.outputs.clear();
  for (size_t i = 0; i < outputs.size(); ++i) {
    joint.outputs.push_back({names.at(i), trace_.resolve(outputs[i])});
  }
  return joint;
}

}  // namespace plait::internal
