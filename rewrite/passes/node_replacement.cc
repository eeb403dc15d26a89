#include "plait/rewrite/passes/node_replacement.h"

#include <optional>
#include <utility>

namespace plait::internal {
namespace {

// A replacement as a graph, whose inputs are the earlier tensors that it reads.
struct Recording {
  Replacement replacement;
  GraphData graph;
  Tensors inputs;
};

void check_types(const GraphData& graph, const Replacement& replacement) {
  if (replacement.tensors.size() != replacement.values.size()) {
    fail("the replacement has ", replacement.tensors.size(), " tensor(s), but the node has ",
         replacement.values.size(), " result(s).");
  }
  for (size_t i = 0; i < replacement.values.size(); ++i) {
    const TensorType& before = graph.types[replacement.values[i]];
    const TensorType& after = replacement.tensors[i].type();
    if (after == before) continue;
    fail("the replacement is ", to_string(after), ", but what it replaces is ", to_string(before),
         ".", after.shape == before.shape ? " Cast it." : "");
  }
}

// The separate trace gives an error the line in the pass, and discards what a kept node recorded.
std::optional<Recording> record_replacement(const GraphData& graph, NodeId id,
                                            const NodeReplacer& replacer, const Replayer& earlier) {
  Trace trace(Trace::Kind::nested);
  Replacement replacement = replacer(id, earlier);
  if (replacement.values.empty()) return std::nullopt;
  check_types(graph, replacement);
  GraphData recorded =
      trace.finish(replacement.tensors, std::vector<std::string>(replacement.tensors.size()));
  return Recording{std::move(replacement), std::move(recorded), trace.captured()};
}

// The nodes of an inlined subgraph have their whole scope already.
std::string scope_within(const std::string& outer, const std::string& scope) {
  return is_within_scope(scope, outer) ? scope : join_scopes(outer, scope);
}

// Copies the nodes into the current trace, on behalf of the Rewriting that is open there.
Tensors splice(const Recording& recording) {
  Trace& trace = Trace::current();
  const Origin replaced = trace.origin().value();
  Replayer copy(recording.graph, recording.inputs);
  for (NodeId id = 0; id < std::ssize(recording.graph.nodes); ++id) {
    const Node& node = recording.graph.nodes[id];
    Origin origin = replaced;
    origin.pinned = replaced.pinned || recording.replacement.pinned || node.pinned;
    origin.provenance.scope = scope_within(replaced.provenance.scope, node.provenance.scope);
    trace.origin() = std::move(origin);
    copy.bind(id, trace.append(node.op, copy.tensors_of(node.operands), node.attributes));
  }
  return copy.outputs();
}

GraphData replace_own_nodes(const GraphData& graph, const std::string& pass,
                            const NodeReplacer& replacer, const ReplacementObserver& observer) {
  std::vector<std::vector<NodeId>> replaced;
  GraphData result = replace_nodes(graph, [&](const Node& node, const Replayer& earlier) {
    const auto id = static_cast<NodeId>(&node - graph.nodes.data());
    std::optional<Recording> recording;
    try {
      recording = record_replacement(graph, id, replacer, earlier);
    } catch (const Error& error) {
      fail_with(error.code(), location_prefix(node.provenance), pass, ": at ", info(node.op).name,
                ": ", error.what());
    }
    if (!recording) return Tensors{};
    replaced.emplace_back(recording->replacement.earlier_nodes).push_back(id);
    // A replaced node is recorded too, in case only some of its results are replaced.
    Tensors results =
        Trace::current().append(node.op, earlier.tensors_of(node.operands), node.attributes);
    const Rewriting in_place_of = earlier.rewriting(id, pass);
    const Tensors tensors = splice(*recording);
    for (size_t i = 0; i < tensors.size(); ++i) {
      results[recording->replacement.values[i] - node.results[0]] = tensors[i];
    }
    return results;
  });
  if (observer) observer(graph, replaced);
  result.inherit_from(graph);
  return without_dead_nodes(std::move(result));
}

// This recurses once for each level of nesting, not for each node.
GraphData replace_everywhere(GraphData graph, const std::string& pass,
                             const std::function<NodeReplacer(const Graph&)>& replacer_for,
                             const ReplacementObserver& observer) {
  for (Node& node : graph.nodes) {
    for (const auto& [name, value] : Attributes(node.attributes)) {
      if (const Graph* subgraph = std::get_if<Graph>(&value)) {
        node.attributes.set(
            name, Graph(replace_everywhere(subgraph->data(), pass, replacer_for, observer)));
      }
    }
  }
  const Graph outer(std::move(graph));
  return replace_own_nodes(outer.data(), pass, replacer_for(outer), observer);
}

}  // namespace

GraphData replace_nodes(const GraphData& graph, const ReplacementRule& rule) {
  Trace trace(Trace::Kind::root);
  Replayer values(graph, add_inputs_of(graph));
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    const Rewriting in_place_of = values.rewriting(id);
    const Tensors results = rule(node, values);
    values.bind(id, results.empty()
                        ? trace.append(node.op, values.tensors_of(node.operands), node.attributes)
                        : results);
    for (const ValueId result : node.results) {
      if (values[result].type() != graph.types[result]) {
        fail_internal("replacing ", info(node.op).name, " changed its type.");
      }
    }
  }
  return trace.finish(values.outputs(), names_of(graph.outputs));
}

Graph replace_nodes(const Graph& graph, const std::string& pass,
                    const std::function<NodeReplacer(const Graph&)>& replacer_for,
                    const ReplacementObserver& observer) {
  return finish_pass(replace_everywhere(graph.data(), pass, replacer_for, observer), pass);
}

}  // namespace plait::internal
