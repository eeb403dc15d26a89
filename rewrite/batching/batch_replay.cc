#include "plait/rewrite/batching/batch_replay.h"

#include <numeric>

#include "plait/rewrite/autodiff/subgraphs/dependence.h"
#include "plait/rewrite/batching/custom_calls.h"
#include "plait/rewrite/batching/shared_rules.h"
#include "plait/rewrite/batching/subgraphs.h"
#include "plait/rewrite/batching/vmap_rules.h"
#include "plait/rewrite/subgraphs/unused_work.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/replayer.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

Batch map_node(const Node& node, const Batch& operands) {
  if (holds_subgraphs(node.op) || node.op == Op::barrier) return map_subgraph_op(node, operands);
  const Tensors results = node.op == Op::custom_call
                              ? map_custom_call(node, operands)
                              : apply_vmap_rule({node.op, node.attributes, operands.tensors,
                                                 operands.is_mapped, operands.size});
  return {results, Flags(results.size(), true), operands.size};
}

// `batch` with `mapped`, which hold `size` examples, in place of its mapped tensors.
Batch with_examples(Batch batch, const Tensors& mapped, int64_t size) {
  size_t next = 0;
  for (size_t i = 0; i < batch.tensors.size(); ++i) {
    if (batch.is_mapped[i]) batch.tensors[i] = mapped.at(next++);
  }
  batch.size = size;
  return batch;
}

// The outputs of `graph`, which must all be mapped.
Tensors mapped_outputs_by_chunk(const GraphData& graph, const Batch& inputs, int64_t chunk_size) {
  const Dim chunks = Dim(inputs.size) / chunk_size;
  const int64_t in_chunks = chunks * chunk_size;
  const bool has_rest = in_chunks != inputs.size;
  Tensors sequences;
  Tensors rest;
  for (const Tensor& x : flagged(inputs.tensors, inputs.is_mapped)) {
    const Shape chunked = joined({chunks, chunk_size}, without(x.shape(), {0}));
    sequences.push_back(reshape(has_rest ? slice(x, 0, 0, in_chunks) : x, chunked));
    if (has_rest) rest.push_back(slice(x, 0, in_chunks));
  }
  const auto outputs_for = [&](const Tensors& examples) {
    return replay_for_batch(graph, with_examples(inputs, examples, examples[0].shape()[0])).tensors;
  };
  Tensors outputs = record_scan(outputs_for, {}, sequences, chunks, /*reverse=*/false);
  for (Tensor& output : outputs) output = flatten(output, 0, 1);
  if (!has_rest) return outputs;
  const Tensors last = outputs_for(rest);
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = concat({outputs[i], last[i]}, 0);
  return outputs;
}

// `graph` with a further input in place of each of `values`.
GraphData with_inputs_for(GraphData graph, const ValueIds& values) {
  ValueIds new_value(graph.types.size());
  std::iota(new_value.begin(), new_value.end(), 0);
  for (const ValueId value : values) new_value[value] = graph.add_input("", graph.types[value]);
  for (Node& node : graph.nodes) {
    for (ValueId& operand : node.operands) operand = new_value[operand];
  }
  for (NamedValue& output : graph.outputs) output.value = new_value[output.value];
  return without_dead_nodes(std::move(graph));
}

}  // namespace

Tensors Batch::mapped_at(const Flags& flags) const {
  Tensors result = tensors;
  for (size_t i = 0; i < flags.size(); ++i) {
    if (flags[i] && !is_mapped[i]) result[i] = repeated(result[i], size);
  }
  return result;
}

Batch replay_for_batch(const GraphData& graph, const Batch& inputs) {
  Replayer replayer(graph, inputs.tensors);
  Flags is_mapped(graph.types.size());
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    is_mapped[graph.inputs[i].value] = inputs.is_mapped[i];
  }
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    Batch operands = {.size = inputs.size, .is_real = inputs.is_real};
    for (const ValueId operand : node.operands) operands.is_mapped.push_back(is_mapped[operand]);
    if (!any_set(operands.is_mapped)) {
      replayer.replay(id);
      continue;
    }
    operands.tensors = replayer.tensors_of(replayer.operands_before_promotion(node));
    // A node that another rewrite made, such as a backward node, goes on saying so.
    const Rewriting in_place_of =
        replayer.rewriting(id, node.provenance.made_by.empty() ? kVmap : "");
    const Batch results = map_node(node, operands);
    replayer.bind(id, results.tensors);
    for (size_t i = 0; i < node.results.size(); ++i) {
      is_mapped[node.results[i]] = results.is_mapped[i];
    }
  }
  Batch outputs = {.tensors = replayer.outputs(), .size = inputs.size};
  for (const NamedValue& output : graph.outputs) {
    outputs.is_mapped.push_back(is_mapped[output.value]);
  }
  return outputs;
}

Batch replay_in_chunks(const GraphData& graph, const Batch& inputs, int64_t chunk_size) {
  if (surely_at_most(inputs.size, chunk_size)) return replay_for_batch(graph, inputs);
  const SharedRules rules = find_shared_rules(graph, inputs.is_mapped);
  if (rules.some_are_nested) return replay_for_batch(graph, inputs);
  if (!rules.values.empty()) {
    GraphData before = graph;
    before.outputs.clear();
    for (const ValueId value : rules.values) before.outputs.push_back({"", value});
    const Batch shared = replay_for_batch(without_dead_nodes(std::move(before)), inputs);
    return replay_in_chunks(with_inputs_for(graph, rules.values),
                            {chained(inputs.tensors, shared.tensors),
                             chained(inputs.is_mapped, shared.is_mapped), inputs.size},
                            chunk_size);
  }
  const Flags is_mapped = reached_outputs(graph, inputs.is_mapped, Flow::values);
  Flags is_shared = is_mapped;
  is_shared.flip();
  const Tensors shared = replay_for_batch(with_only_outputs(graph, is_shared), inputs).tensors;
  const Tensors mapped =
      mapped_outputs_by_chunk(with_only_outputs(graph, is_mapped), inputs, chunk_size);
  Batch outputs = {.is_mapped = is_mapped};
  for (const auto& output : at_flags(shared, is_shared)) {
    outputs.tensors.push_back(output.value_or(Tensor()));
  }
  return with_examples(outputs, mapped, inputs.size);
}

}  // namespace plait::internal
