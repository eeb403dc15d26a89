#include "plait/rewrite/autocast.h"

#include "plait/graph/policy_keys.h"
#include "plait/trace/replayer.h"
#include "plait/trace/trace.h"

namespace plait {
namespace internal {
namespace {

std::vector<DType> result_types_without_autocast(const TransformCall& call, const FlatFunction& fn,
                                                 const Tensors& arguments) {
  Trace discarded(Trace::Kind::nested);
  discarded.settings() = {.mixed_types_promote = true};
  const Leaves<Tensor> results = fn(arguments);
  const Call user(call.name, call.location);
  std::vector<DType> dtypes;
  dtypes.reserve(results.values.size());
  for (const Tensor& result : results.values) dtypes.push_back(user.type_of(result).dtype);
  return dtypes;
}

// Once the backward pass is in the graph, the forward pass can no longer be cast before it.
void check_nothing_to_reach_into(const GraphData& graph) {
  for (const Node& node : graph.nodes) {
    const bool backward = node.provenance.forward != kNoNode || node.provenance.made_by == "grad";
    if (backward && !node.pinned && !node.operands.empty()) {
      fail(location_prefix(node.provenance), "autocast: always_first cannot apply, because the ",
           "graph holds a backward pass already (", info(node.op).name, ").\nApply autocast ",
           "before grad, or leave out always_first.");
    }
    for (const auto& [name, value] : node.attributes) {
      const Graph* subgraph = std::get_if<Graph>(&value);
      if (subgraph != nullptr && !node.pinned) check_nothing_to_reach_into(subgraph->data());
    }
  }
}

// A policy for another model, or for one that has been edited since, would silently do less.
void check_places(const GraphData& graph, const AutocastPolicy& policy) {
  if (policy.overrides.empty()) return;
  const std::set<std::string> scopes = scopes_of(graph);
  std::set<std::string> lines = {""};
  for_each_node(graph, [&](const Node& node) { lines.insert(line_place(node.provenance)); });
  for (const auto& [key, cast_class] : policy.overrides) {
    const std::string place = PolicyKey::parse(key).place;
    if (!lines.contains(place)) check_scope("autocast: in the policy", place, scopes);
  }
}

Graph autocast_graph(const GraphData& graph, const AutocastOptions& options) {
  if (options.enabled && options.always_first) check_nothing_to_reach_into(graph);
  Trace trace(Trace::Kind::root);
  const Tensors inputs = add_inputs_of(graph);
  const AutocastScope scope(options, std::source_location());
  check_places(graph, options.policy);
  Tensors outputs = replay_graph(graph, inputs);
  if (options.restore_output_types) {
    const std::vector<NodeId> producers = find_producers(graph);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const ValueId value = graph.outputs[i].value;
      if (producers[value] == kNoNode) continue;
      const Rewriting at_output(graph.nodes[producers[value]], "autocast");
      outputs[i] = trace.cast_if_needed(outputs[i], graph.types[value].dtype, kRuleCast);
    }
  }
  GraphData result = trace.finish(outputs, names_of(graph.outputs));
  result.inherit_from(graph);
  result.transforms.emplace_back("autocast");
  return finish_pass(std::move(result), "autocast");
}

}  // namespace

Tensors autocast_flat(const TransformCall& call, const FlatFunction& fn,
                      const FlatArguments& arguments, const AutocastOptions& options) {
  const AutocastScope scope(options, call.location);
  const Tensors& inputs = arguments.leaves.values;
  if (!options.restore_output_types) return fn(inputs).values;

  const std::vector<DType> dtypes = result_types_without_autocast(call, fn, inputs);
  Tensors results = fn(inputs).values;
  const Call user(call.name, call.location);
  if (results.size() != dtypes.size()) {
    user.fail("restore_output_types needs the same results with and without autocast, but there ",
              "are ", results.size(), " and ", dtypes.size(), ".");
  }
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = Trace::current().cast_if_needed(results[i], dtypes[i], kRuleCast);
  }
  return results;
}

}  // namespace internal

absl::StatusOr<Graph> autocast(const Graph& graph, const AutocastOptions& options) {
  return internal::guarded([&] { return internal::autocast_graph(graph.data(), options); });
}

absl::StatusOr<Graph> autocast(const Graph& graph, DType dtype) {
  return autocast(graph, AutocastOptions{.dtype = dtype});
}

}  // namespace plait
