#include <algorithm>
#include <map>
#include <optional>

#include "plait/rewrite/autodiff/differentiated_inputs.h"
#include "plait/rewrite/passes/taps.h"
#include "plait/rewrite/passes/value_names.h"
#include "plait/trace/replayer.h"
#include "plait/trace/subgraph.h"

namespace plait {
namespace internal {
namespace {

constexpr const char* kName = "expose_taps";

struct Tap {
  const Node* node;
  Tensor tensor;
  std::optional<size_t> primal;  // for a derivative: the tap that it belongs to, if that is found
};

const Node* find_tap_within(const Node& holder) {
  const Node* found = nullptr;
  for (const char* name : body_names(holder.op)) {
    for_each_node(subgraph_of(holder.attributes, name), [&](const Node& node) {
      if (node.op == Op::tap) found = &node;
    });
  }
  return found;
}

Tensors copy_with_taps(const GraphData& graph, const Tensors& inputs, std::vector<Tap>& taps);

// The same scan, which also stacks its taps.
Tensors scan_with_taps(const Node& node, const Tensors& operands, std::vector<Tap>& taps) {
  const LoopOperands<Tensor> loop = loop_operands(node.attributes, operands);
  const size_t first = taps.size();
  const auto step = [&](const Tensors& inputs) {
    Cursor<Tensor> own(inputs);
    const Tensors carries = own.next(loop.carries.size());
    Tensors results = copy_with_taps(subgraph_of(node.attributes),
                                     chained(carries, loop.shared, own.rest()), taps);
    for (size_t i = first; i < taps.size(); ++i) results.push_back(taps[i].tensor);
    return results;
  };
  Tensors results = record_scan(step, loop.carries, loop.sequences,
                                node.attributes.integer("length"), node.attributes.flag("reverse"));
  for (size_t i = first; i < taps.size(); ++i)
    taps[i].tensor = results[node.results.size() + i - first];
  return results;
}

Tensors copy_with_taps(const GraphData& graph, const Tensors& inputs, std::vector<Tap>& taps) {
  Replayer values(graph, inputs);
  std::map<ValueId, size_t> tap_behind;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    const Rewriting in_place_of = values.rewriting(id);
    const Tensors operands = values.tensors_of(node.operands);
    const Node* inner = find_tap_within(node);
    if (inner != nullptr && node.op == Op::scan) {
      values.bind(id, scan_with_taps(node, operands, taps));
      continue;
    }
    if (inner != nullptr && info(node.op).family == Family::control) {
      fail(location_prefix(inner->provenance), kName, ": the tap '", name_of_tap(*inner),
           "' is in a ", info(node.op).name, ", which may not run it.\nTap a result of that.");
    }
    // A call stays, with its rules. Compiling merges this copy with it.
    if (inner != nullptr) copy_with_taps(subgraph_of(node.attributes), operands, taps);
    values.bind(id, Trace::current().append(node.op, operands, node.attributes));

    const bool is_plain = info(node.op).family == Family::view || node.op == Op::cast;
    if (node.op != Op::tap && !is_plain) continue;
    const auto behind = tap_behind.find(node.operands.back());
    std::optional<size_t> primal;
    if (behind != tap_behind.end()) primal = behind->second;
    if (node.op == Op::tap) {
      tap_behind[node.results[0]] = taps.size();
      taps.push_back(
          {&node, values[node.results[0]], node.operands.size() > 1 ? primal : std::nullopt});
    } else if (primal) {
      tap_behind[node.results[0]] = *primal;
    }
  }
  return values.outputs();
}

// Taps of one name are numbered, and a derivative has the number of its value. Those that have a
// derivative come first, since a checkpoint repeats a tap for its backward pass.
std::vector<std::string> names_of_taps(const std::vector<Tap>& taps, UniqueNames unique) {
  std::vector<std::string> names;
  std::vector<bool> has_derivative(taps.size());
  for (const Tap& tap : taps) {
    names.push_back("tap." + name_of_tap(*tap.node));
    if (tap.primal) has_derivative[*tap.primal] = true;
  }
  std::vector<std::string> numbers(taps.size());
  const auto claim = [&](size_t i, const std::string& number) {
    const size_t length = names[i].size();
    names[i] = unique.claim(names[i] + number);
    numbers[i] = names[i].substr(length);
  };
  for (const bool derived : {true, false}) {
    for (size_t i = 0; i < taps.size(); ++i) {
      if (taps[i].node->operands.size() == 1 && has_derivative[i] == derived) claim(i, "");
    }
  }
  for (size_t i = 0; i < taps.size(); ++i) {
    const auto& [node, tensor, primal] = taps[i];
    if (node->operands.size() == 1) continue;
    claim(i, primal ? numbers[*primal] : "");
    if (primal || numbers[i].empty()) continue;
    fail(location_prefix(node->provenance), kName, ": several taps are called '",
         name_of_tap(*node), "'. Give each a name or a scope of its own.");
  }
  return names;
}

Graph exposed(const GraphData& graph) {
  Trace trace(Trace::Kind::root);
  std::vector<Tap> taps;
  Tensors outputs = copy_with_taps(graph, add_inputs_of(graph), taps);
  if (taps.empty()) {
    fail(kName, ": the graph has no tap.\nA transform drops one whose result nothing uses.");
  }
  for (const Tap& tap : taps) outputs.push_back(tap.tensor);
  const std::vector<std::string> names = names_of(graph.outputs);
  GraphData result = without_dead_nodes(
      trace.finish(outputs, chained(names, names_of_taps(taps, UniqueNames(names)))));
  result.inherit_from(graph);
  result.transforms.emplace_back(kName);
  return finish_pass(std::move(result), kName);
}

}  // namespace
}  // namespace internal

absl::StatusOr<Graph> expose_taps(const Graph& graph) {
  return internal::guarded([&] { return internal::exposed(graph.data()); });
}

}  // namespace plait
