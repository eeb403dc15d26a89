#include "plait/rewrite/chunking/chunking.h"

#include <algorithm>
#include <utility>

#include "plait/rewrite/chunking/batch_loops.h"
#include "plait/rewrite/chunking/chunk_recorder.h"
#include "plait/rewrite/passes/node_replacement.h"
#include "plait/rewrite/simplify/final.h"
#include "plait/rewrite/subgraphs/unused_work.h"
#include "plait/trace/ops/create.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/replayer.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

constexpr const char* kChunks = "chunks";
constexpr int kMaxBatches = 4;

// A checkpoint's barrier would tie the weights to the batch. What it kept apart is merged, and the
// planner may recompute it again.
GraphData without_barriers(GraphData graph) {
  bool has_one = false;
  for_each_node(graph, [&](const Node& node) { has_one = has_one || node.op == Op::barrier; });
  if (!has_one) return graph;
  rewrite_subgraphs(graph, without_barriers);
  const auto drop = [](const Node& node, const Replayer& values) {
    return node.op == Op::barrier ? values.tensors_of(node.operands) : Tensors{};
  };
  return simplify_for_execution(replace_nodes(graph, drop), /*relaxed=*/false);
}

class LoopRecorder {
 public:
  LoopRecorder(const FlowLinks& links, const BatchFlow& flow, int64_t chunk_size)
      : links_(links),
        graph_(links.graph),
        flow_(flow),
        values_(graph_, add_inputs_of(graph_)),
        chunks_{.size = chunk_size, .count = flow.size / chunk_size} {}

  Tensors outputs() const { return values_.outputs(); }

  void record_whole(const std::vector<NodeId>& nodes) {
    for (const NodeId id : nodes) {
      const Node& node = graph_.nodes[id];
      const Rewriting in_place_of = values_.rewriting(id);
      values_.bind(
          id, Trace::current().append(node.op, values_.tensors_of(node.operands), node.attributes));
    }
  }

  // The examples that fill no chunk start the sums.
  void record_in_chunks(const BatchLoop& loop) {
    const Rewriting in_place_of(*links_.producer(loop.results[0]), kChunks);
    ValueIds sums;
    ValueIds stacked;
    for (const ValueId value : loop.results)
      (flow_.terms.contains(value) ? sums : stacked).push_back(value);

    const int64_t in_chunks = chunks_.size * chunks_.count;
    Tensors initial;
    Tensors rest;
    if (in_chunks < flow_.size) {
      ChunkRecorder last = recorded(loop, {.first = in_chunks, .size = flow_.size - in_chunks});
      for (const ValueId value : sums) initial.push_back(last[value]);
      for (const ValueId value : stacked) rest.push_back(last[value]);
    } else {
      for (const auto& [dtype, shape] : graph_.types_of(sums))
        initial.push_back(zeros(shape, is_half(dtype) ? f32 : dtype));
    }

    const auto step = [&](const Tensors& state) {
      Chunk chunk = chunks_;
      chunk.index = state.back();
      return add_chunk(loop, chunk, sums, stacked, state);
    };
    const Tensors results =
        record_scan(step, initial, {iota(chunks_.count)}, chunks_.count, /*reverse=*/false);
    for (size_t i = 0; i < sums.size(); ++i) {
      values_[sums[i]] =
          Trace::current().cast_if_needed(results[i], graph_.types[sums[i]].dtype, kRuleCast);
    }
    for (size_t i = 0; i < stacked.size(); ++i) {
      values_[stacked[i]] = put_together(stacked[i], results[sums.size() + i],
                                         rest.empty() ? std::nullopt : std::optional(rest[i]));
    }
  }

 private:
  ChunkRecorder recorder_for(const Chunk& chunk) {
    return {links_, flow_, chunk, [this](ValueId value) { return values_[value]; }};
  }

  ChunkRecorder recorded(const BatchLoop& loop, const Chunk& chunk) {
    ChunkRecorder recorder = recorder_for(chunk);
    for (const NodeId id : loop.nodes) recorder.record_node(id);
    return recorder;
  }

  // Each term is added as soon as it is made, so that they need not all be in memory.
  Tensors add_chunk(const BatchLoop& loop, const Chunk& chunk, const ValueIds& sums,
                    const ValueIds& stacked, Tensors results) {
    results.resize(sums.size());
    ChunkRecorder recorder = recorder_for(chunk);
    size_t next = 0;
    for (const NodeId id : loop.nodes) {
      recorder.record_node(id);
      for (; next < sums.size() && links_.producers[sums[next]] == id; ++next)
        results[next] = record(Op::add, {results[next], recorder[sums[next]]});
    }
    for (const ValueId value : stacked) results.push_back(recorder[value]);
    return results;
  }

  // `parts` has the chunks on axis 0.
  Tensor put_together(ValueId value, Tensor parts, const std::optional<Tensor>& rest) const {
    if (!flow_.cuts.contains(value)) {
      const Op op = links_.producer(value)->op;
      if (op == Op::scan) return select(parts, 0, 0);  // All chunks have the same.
      if (rest) parts = concat({parts, unsqueeze(*rest, 0)});
      return record(op, {parts}, {{"axes", Ints{0}}});
    }
    const Cut cut = flow_.cuts.at(value);
    const int64_t axis = cut.axis + 1;
    const int64_t in_chunks = chunks_.size * chunks_.count;
    parts = reshape(parts, with_examples_apart(parts.shape(), cut.moved_to(axis), chunks_.size));
    parts = flatten(move_axis(parts, 0, axis), axis, axis + 1);
    if (rest) {
      const Shape apart = with_examples_apart(rest->shape(), cut, flow_.size - in_chunks);
      parts = concat({parts, reshape(*rest, apart)}, axis);
    }
    return reshape(parts, graph_.types[value].shape);
  }

  const FlowLinks& links_;
  const GraphData& graph_;
  const BatchFlow& flow_;
  Replayer values_;  // in full
  Chunk chunks_;
};

GraphData with_loops(const FlowLinks& links, const BatchLoops& batch, int64_t chunk_size) {
  Trace trace(Trace::Kind::root);
  LoopRecorder recorder(links, batch.flow, chunk_size);
  const double chunk_bytes = std::ranges::max(batch.loops, {}, &BatchLoop::bytes).bytes *
                             static_cast<double>(chunk_size) / static_cast<double>(batch.flow.size);
  for (const BatchLoop& loop : batch.loops) {
    if (loop.bytes < chunk_bytes) {
      recorder.record_whole(loop.nodes);
    } else {
      recorder.record_in_chunks(loop);
    }
    recorder.record_whole(loop.then);
  }
  return without_dead_nodes(trace.finish(recorder.outputs(), names_of(links.graph.outputs)));
}

}  // namespace

std::optional<int64_t> find_batch_size(const GraphData& graph) {
  const GraphData plain = without_barriers(graph);
  const std::optional<BatchLoops> batch = find_batch_loops(FlowLinks(plain));
  return batch ? std::optional(batch->flow.size) : std::nullopt;
}

GraphData in_chunks(GraphData graph, int64_t chunk_size) {
  graph = without_barriers(std::move(graph));
  double chunk_bytes = 0;
  for (int round = 0; round < kMaxBatches; ++round) {
    const FlowLinks links(graph);
    const std::optional<BatchLoops> batch = find_batch_loops(links);
    if (!batch) break;
    const int64_t size = batch->flow.size;
    const double example_bytes = batch->saved_bytes / static_cast<double>(size);
    if (round == 0) {
      chunk_bytes = example_bytes * static_cast<double>(chunk_size);
    } else if (batch->saved_bytes > 2 * chunk_bytes) {
      chunk_size =
          std::max(static_cast<int64_t>(chunk_bytes / example_bytes), ceil_div(size, kMaxChunks));
    } else {
      break;
    }
    graph = with_loops(links, *batch, std::min(chunk_size, size));
  }
  return graph;
}

}  // namespace plait::internal
