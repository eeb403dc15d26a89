#include "plait/rewrite/subgraphs/unused_work.h"

#include <algorithm>
#include <utility>

#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

// Nothing may read the other inputs.
Graph with_only_inputs(GraphData graph, const Flags& inputs) {
  graph.inputs = flagged(graph.inputs, inputs);
  const Flags all(graph.nodes.size(), true);
  return Graph(compacted(std::move(graph), all));
}

void rewrite_attributes(Node& node, const std::function<GraphData(GraphData)>& rewrite) {
  if (!holds_subgraphs(node.op)) return;
  for (const auto& [name, value] : Attributes(node.attributes)) {
    if (const Graph* subgraph = std::get_if<Graph>(&value)) {
      node.attributes.set(name, Graph(rewrite(subgraph->data())));
    }
  }
}

void narrow_checkpoint(Node& node, const Flags& results) {
  GraphData body = with_only_outputs(subgraph_of(node.attributes), results);
  const Flags operands = read_inputs(body);
  node.attributes.set("body", with_only_inputs(std::move(body), operands));
  node.operands = flagged(node.operands, operands);
  node.results = flagged(node.results, results);
}

void narrow_cond(Node& node, const Flags& results) {
  GraphData if_true = with_only_outputs(subgraph_of(node.attributes, "if_true"), results);
  GraphData if_false = with_only_outputs(subgraph_of(node.attributes, "if_false"), results);
  const Flags inputs = either_set(read_inputs(if_true), read_inputs(if_false));
  node.attributes.set("if_true", with_only_inputs(std::move(if_true), inputs));
  node.attributes.set("if_false", with_only_inputs(std::move(if_false), inputs));
  node.operands = flagged(node.operands, chained(Flags{true}, inputs));
  node.results = flagged(node.results, results);
}

// A carry stays if its result is read, or if a step needs it for something that stays.
void narrow_loop(Node& node, Flags results) {
  Attributes& attributes = node.attributes;
  const int64_t carries = attributes.integer("carries");
  const bool is_while = node.op == Op::while_loop;
  GraphData condition =
      is_while ? without_unused_work(subgraph_of(attributes, "condition")) : GraphData();
  Flags operands = is_while ? read_inputs(condition) : Flags(node.operands.size());
  GraphData body;
  Flags computed;
  while (computed != results) {
    computed = results;
    body = with_only_outputs(subgraph_of(attributes), results);
    operands = either_set(operands, read_inputs(body));
    for (int64_t i = 0; i < carries; ++i) {
      results[i] = results[i] || operands[i];
      operands[i] = results[i];
    }
  }
  const LoopOperands<bool> kept = loop_operands(attributes, operands);
  attributes.set("body", with_only_inputs(std::move(body), operands));
  attributes.set("carries", std::ranges::count(kept.carries, true));
  if (is_while) {
    attributes.set("condition", with_only_inputs(std::move(condition), operands));
  } else {
    attributes.set("shared", std::ranges::count(kept.shared, true));
  }
  node.operands = flagged(node.operands, operands);
  node.results = flagged(node.results, results);
}

void narrow(Node& node, const Flags& results) {
  if (node.op == Op::checkpoint) {
    narrow_checkpoint(node, results);
  } else if (node.op == Op::cond) {
    narrow_cond(node, results);
  } else if (node.op == Op::scan || node.op == Op::while_loop) {
    narrow_loop(node, results);
  } else {
    rewrite_attributes(node, without_unused_work);
  }
}

}  // namespace

GraphData without_unused_work(GraphData graph) {
  Flags needed(graph.types.size());
  Flags live(graph.nodes.size());
  for (const NamedValue& output : graph.outputs) needed[output.value] = true;
  for (size_t id = graph.nodes.size(); id-- > 0;) {
    Node& node = graph.nodes[id];
    Flags results;
    for (const ValueId result : node.results) results.push_back(needed[result]);
    live[id] = any_set(results);
    if (!live[id]) continue;
    narrow(node, results);
    for (const ValueId operand : node.operands) needed[operand] = true;
  }
  return compacted(std::move(graph), live);
}

GraphData with_only_outputs(GraphData graph, const Flags& outputs) {
  graph.outputs = flagged(graph.outputs, outputs);
  return without_unused_work(std::move(graph));
}

Flags read_inputs(const GraphData& graph) {
  Flags is_read(graph.types.size());
  for (const NamedValue& output : graph.outputs) is_read[output.value] = true;
  for (const Node& node : graph.nodes) {
    for (const ValueId operand : node.operands) is_read[operand] = true;
  }
  Flags inputs;
  for (const NamedValue& input : graph.inputs) inputs.push_back(is_read[input.value]);
  return inputs;
}

void rewrite_subgraphs(GraphData& graph, const std::function<GraphData(GraphData)>& rewrite) {
  for (Node& node : graph.nodes) rewrite_attributes(node, rewrite);
}

}  // namespace plait::internal
