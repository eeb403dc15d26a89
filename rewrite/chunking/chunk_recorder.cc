#include "plait/rewrite/chunking/chunk_recorder.h"

#include <utility>

#include "plait/graph/core/element.h"
#include "plait/trace/ops/elementwise.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

constexpr int kMaxViewsRecordedAgain = 12;

Tensor widened(const Tensor& x) {
  return is_half(x.dtype()) ? Trace::current().cast_if_needed(x, f32, kRuleCast) : x;
}

// A loop's operands are stored. These ops need no memory if their readers see them.
bool is_computed_by_readers(Op op) {
  return op == Op::full || op == Op::iota || op == Op::random_bits || op == Op::reshape ||
         op == Op::transpose || op == Op::broadcast || op == Op::slice;
}

}  // namespace

Shape with_examples_apart(Shape shape, Cut cut, int64_t examples) {
  const int64_t inner = shape[cut.axis] / cut.outer / examples;
  shape[cut.axis] = inner;
  shape.insert(shape.begin() + cut.axis, {cut.outer, examples});
  return shape;
}

ChunkRecorder::ChunkRecorder(const FlowLinks& links, const BatchFlow& flow, Chunk chunk,
                             std::function<Tensor(ValueId)> whole)
    : links_(links),
      graph_(links.graph),
      flow_(flow),
      chunk_(std::move(chunk)),
      whole_(std::move(whole)),
      stores_terms_(chunk_.index.has_value()) {}

void ChunkRecorder::record_node(NodeId id) {
  const Node& node = graph_.nodes[id];
  const Split& split = flow_.splits.at(id);
  const Rewriting in_place_of(node);
  Tensors operands;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const ValueId operand = node.operands[i];
    if (flow_.takes_as_made(graph_, id, i) && own_.contains(operand)) {
      operands.push_back(own_.at(operand));
    } else {
      operands.push_back(split.operands[i] ? part(operand, *split.operands[i]) : whole(operand));
    }
  }
  const bool gives_term = flow_.terms.contains(node.results[0]);
  if (gives_term && node.op == Op::sum) operands[0] = widened(operands[0]);
  Tensors results = operands;
  if (node.op == Op::scan) {
    results = record_split_scan(id, operands);
  } else if (!gives_term || node.op != Op::cast || !is_half(node.attributes.dtype("dtype"))) {
    results = append(node, split, operands);
  }
  // Fused into a reduction or a matmul, the addition that follows could not work in place.
  if (gives_term && stores_terms_ && node.op != Op::scan &&
      !flow_.terms.contains(node.operands[0])) {
    results = Trace::current().append(Op::barrier, results, {});
  }
  for (size_t i = 0; i < node.results.size(); ++i) {
    const ValueId result = node.results[i];
    own_[result] = flow_.terms.contains(result) ? widened(results[i]) : results[i];
  }
}

Shape ChunkRecorder::local_shape(Shape shape, Cut cut) const {
  shape[cut.axis] = shape[cut.axis] / flow_.size * chunk_.size;
  return shape;
}

Tensor ChunkRecorder::whole(ValueId value, int depth) const {
  const Node* node = links_.producer(value);
  if (node == nullptr || !is_computed_by_readers(node->op) || depth == kMaxViewsRecordedAgain ||
      flow_.splits.contains(links_.producers[value])) {
    return whole_(value);
  }
  Tensors operands;
  for (const ValueId operand : node->operands) operands.push_back(whole(operand, depth + 1));
  const Rewriting in_place_of(*node);
  return Trace::current().append(node->op, operands, node->attributes)[0];
}

Tensor ChunkRecorder::part(ValueId value, Cut cut) const {
  if (!links_.is_generated[value]) return take(whole(value), cut);
  const Node& node = *links_.producer(value);
  const std::optional<Split> split =
      split_from_result(graph_, node, cut, {.count = flow_.size, .rehearsals = nullptr});
  if (!split) return take(whole(value), cut);
  Tensors operands;
  for (const std::optional<Cut>& own : split->operands) {
    const ValueId operand = node.operands[operands.size()];
    operands.push_back(own ? part(operand, *own) : whole(operand));
  }
  const Rewriting in_place_of(node);
  return append(node, *split, operands)[0];
}

// Unlike a scan's sequence, a gather needs no copy of `x`, nor even that `x` be stored. So a chunk
// draws only its own random numbers, which are those that the whole batch would give it.
Tensor ChunkRecorder::take(const Tensor& x, Cut cut) const {
  const int64_t axis = cut.axis + 1;
  Tensor taken = slice(reshape(x, with_examples_apart(x.shape(), cut, flow_.size)), axis,
                       chunk_.first, chunk_.first + chunk_.count * chunk_.size);
  if (chunk_.index) {
    Shape by_chunk = taken.shape();
    by_chunk[axis] = chunk_.count;
    by_chunk[axis + 1] *= chunk_.size;
    // The planner does not check an index that is clamped.
    const Tensor index = reshape(*chunk_.index, Shape(by_chunk.size(), 1));
    taken =
        record(Op::gather, {reshape(taken, by_chunk), minimum(maximum(index, 0), chunk_.count - 1)},
               {{"axis", axis}});
  }
  return reshape(taken, local_shape(x.shape(), cut));
}

Tensors ChunkRecorder::append(const Node& node, const Split& split, const Tensors& operands) const {
  const auto local = [this](const Shape& shape, Cut cut) { return local_shape(shape, cut); };
  return Trace::current().append(node.op, operands, local_attributes(node, split, local));
}

Tensors ChunkRecorder::record_split_scan(NodeId id, const Tensors& operands) const {
  const Node& scan = graph_.nodes[id];
  const BatchFlow& flow = *flow_.bodies.at(id);
  const FlowLinks links(subgraph_of(scan.attributes));
  const GraphData& body = links.graph;
  LoopOperands<Tensor> loop = loop_operands(scan.attributes, operands);
  for (size_t i = 0; i < loop.carries.size(); ++i) {
    if (flow.terms.contains(body.inputs[i].value)) loop.carries[i] = widened(loop.carries[i]);
  }
  const auto step = [&](const Tensors& state) {
    Cursor<Tensor> given(state);
    const Tensors carries = given.next(loop.carries.size());
    const Tensors inputs = chained(carries, loop.shared, given.rest());
    std::map<ValueId, Tensor> unsplit;
    ChunkRecorder inner(links, flow, chunk_, [&](ValueId value) { return unsplit.at(value); });
    inner.stores_terms_ = false;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const ValueId value = body.inputs[i].value;
      (flow.cuts.contains(value) || flow.terms.contains(value) ? inner.own_ : unsplit)[value] =
          inputs[i];
    }
    for (NodeId own = 0; own < std::ssize(body.nodes); ++own) {
      if (flow.splits.contains(own)) {
        inner.record_node(own);
        continue;
      }
      const Node& node = body.nodes[own];
      const Rewriting in_place_of(node);
      Tensors tensors;
      for (const ValueId operand : node.operands) tensors.push_back(unsplit.at(operand));
      tensors = Trace::current().append(node.op, tensors, node.attributes);
      for (size_t i = 0; i < tensors.size(); ++i) unsplit[node.results[i]] = tensors[i];
    }
    Tensors outputs;
    for (const auto& [name, value] : body.outputs) {
      const std::optional<Cut>& cut = flow_.splits.at(id).results[outputs.size()];
      if (inner.own_.contains(value)) {
        outputs.push_back(inner[value]);
      } else {
        outputs.push_back(cut ? inner.part(value, *cut) : unsplit.at(value));
      }
    }
    return outputs;
  };
  return record_scan(step, loop.carries, loop.sequences, scan.attributes.integer("length"),
                     scan.attributes.flag("reverse"));
}

}  // namespace plait::internal
