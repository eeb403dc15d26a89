#include "plait/rewrite/sharding/placement.h"

#include "plait/trace/ops/create.h"
#include "plait/trace/ops/shape.h"

namespace plait::internal {
namespace {

// Applies an op that works on equal parts of an axis.
Tensor along_cut(Op op, const Tensor& x, Cut cut, Attributes attributes) {
  if (cut.outer == 1) return record(op, {x}, attributes.with("axis", cut.axis));
  Shape apart = inserted(x.shape(), cut.axis, cut.outer);
  apart[cut.axis + 1] = Dim(apart[cut.axis + 1]) / cut.outer;
  attributes.set("axis", cut.axis + 1);
  return flatten(record(op, {reshape(x, apart)}, attributes), cut.axis, cut.axis + 1);
}

Attributes counting_once(const Ranks& ranks) {
  return {{"counts_once", true}, {"ranks", ranks.count}};
}

Placed gathered(const Placed& value, const Ranks& ranks) {
  const Cut cut = value.placement.cut;
  if (!ranks.allow_gather) {
    TensorType whole = value.tensor.type();
    whole.shape[cut.axis] = Dim(whole.shape[cut.axis]) * ranks.count;
    Trace::current().fail_here("this needs all of a ", to_string(whole), " that data_parallel has ",
                               "sharded along axis ", cut.axis, ", but allow_gather is false.");
  }
  return {along_cut(Op::all_gather, value.tensor, cut, counting_once(ranks))};
}

Tensor shard_of(const Placed& value, Cut cut, const Ranks& ranks) {
  const Tensor& x = value.tensor;
  if (value.is_zero) return zeros(local_shape(x.shape(), cut, ranks), x.dtype());
  const Attributes attributes = {{"ranks", ranks.count}};
  if (value.placement.is_partial()) return along_cut(Op::reduce_scatter, x, cut, attributes);
  return along_cut(Op::own_shard, placed_as(value, {}, ranks).tensor, cut, attributes);
}

}  // namespace

Shape local_shape(Shape whole, Cut cut, const Ranks& ranks) {
  whole[cut.axis] = Dim(whole[cut.axis]) / ranks.count;
  return whole;
}

Placed placed_as(const Placed& value, const Placement& wanted, const Ranks& ranks) {
  if (value.placement == wanted) return value;
  if (wanted.is_sharded()) return {shard_of(value, wanted.cut, ranks), wanted};
  if (wanted.is_partial()) {
    if (!value.is_zero) fail_internal("data_parallel has no terms of a value.");
    return {value.tensor, wanted};
  }
  if (value.placement.is_sharded()) return gathered(value, ranks);
  return {record(Op::all_reduce, {value.tensor}, counting_once(ranks))};
}

Placed settled(const Placed& value, const Ranks& ranks) {
  return value.placement.is_partial() ? placed_as(value, {}, ranks) : value;
}

// The op only matters to a derivative. Without it, a literal stays one.
Tensor own_copy_of(const Placed& whole, const Ranks& ranks) {
  if (whole.is_constant || !is_float(whole.tensor.dtype())) return whole.tensor;
  return record(Op::own_copy, {whole.tensor}, {{"ranks", ranks.count}});
}

Tensor stacked_over_ranks(const Tensor& x, const Ranks& ranks) {
  return along_cut(Op::all_gather, unsqueeze(x, 0), {}, counting_once(ranks));
}

Tensors tensors_of(const PlacedValues& values) {
  Tensors tensors;
  tensors.reserve(values.size());
  for (const Placed& value : values) tensors.push_back(value.tensor);
  return tensors;
}

const Node* find_collective(const GraphData& graph) {
  for (const Node& node : graph.nodes) {
    if (const Node* found = find_collective(node)) return found;
  }
  return nullptr;
}

const Node* find_collective(const Node& node) {
  if (info(node.op).family == Family::collective) return &node;
  for (const auto& [name, attribute] : node.attributes) {
    const auto* subgraph = std::get_if<Graph>(&attribute);
    if (subgraph == nullptr) continue;
    if (const Node* found = find_collective(subgraph->data())) return found;
  }
  return nullptr;
}

}  // namespace plait::internal
