#include "plait/rewrite/sharding/partition.h"

#include <algorithm>
#include <limits>
#include <map>
#include <optional>
#include <utility>

#include "plait/rewrite/autodiff/derived_graph.h"
#include "plait/rewrite/sharding/accumulation.h"
#include "plait/rewrite/sharding/splits.h"
#include "plait/trace/ops/create.h"
#include "plait/trace/ops/elementwise.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/replayer.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

// Through how many ops a shard of a whole value is computed from shards of their operands.
constexpr int kMaxRecordedAgain = 12;

bool gives_zeros(const Node& node, const PlacedValues& operands) {
  switch (node.op) {
    case Op::full:
    case Op::literal:
      return node.attributes.scalar("value").to_double() == 0;
    case Op::broadcast:
    case Op::reshape:
    case Op::transpose:
    case Op::cast:
      return operands[0].is_zero;
    default:
      return false;
  }
}

class Partitioner {
 public:
  Partitioner(const GraphData& graph, const PlacedValues& inputs, const Ranks& ranks)
      : graph_(graph),
        ranks_(ranks),
        replayer_(graph, tensors_of(inputs)),
        producers_(find_producers(graph)),
        reads_(count_reads(graph)),
        values_(graph.types.size()) {
    for (size_t i = 0; i < inputs.size(); ++i) define(graph.inputs[i].value, inputs[i]);
  }

  PlacedValues run(const Placements& wanted) {
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) visit(id);
    PlacedValues outputs;
    for (const auto& [name, value] : graph_.outputs) {
      const size_t i = outputs.size();
      outputs.push_back(i < wanted.size() ? placed(value, wanted[i]) : values_[value]);
    }
    return outputs;
  }

 private:
  void define(ValueId value, Placed held) {
    const TensorType& type = graph_.types[value];
    const Placement& placement = held.placement;
    if (held.tensor.shape() !=
        (placement.is_sharded() ? local_shape(type.shape, placement.cut, ranks_) : type.shape)) {
      fail_internal("data_parallel made a ", to_string(held.tensor.type()), " for a ",
                    to_string(type), ".");
    }
    if (type.num_elements() == 0 && !placement.is_whole()) {
      held = {zeros(type.shape, type.dtype), {}, /*is_constant=*/true, /*is_zero=*/true};
    } else if (placement.is_sharded() && type.shape[placement.cut.axis] == 1) {
      held = placed_as(held, {}, {.count = ranks_.count});  // There is one rank.
    } else if (reads_[value] > 1) {
      held = settled(held, ranks_);  // Or else each reader might come to a sum of its own.
    }
    values_[value] = std::move(held);
  }

  Placed placed(ValueId value, const Placement& wanted, int depth = 0) {
    Placed& held = values_[value];
    if (held.placement == wanted || wanted.is_partial()) return placed_as(held, wanted, ranks_);
    if (held.placement.is_partial() && wanted.is_whole()) return held = settled(held, ranks_);
    const std::pair key(value, wanted.is_whole() ? std::nullopt : std::optional(wanted.cut));
    if (const auto known = other_forms_.find(key); known != other_forms_.end()) {
      return known->second;
    }
    std::optional<Placed> form;
    if (held.placement.is_whole() && depth < kMaxRecordedAgain) {
      form = recorded_again(value, wanted.cut, depth);
    } else if (held.placement.is_sharded() && wanted.is_sharded()) {
      form = placed_as(placed(value, {}), wanted, ranks_);
    }
    return other_forms_[key] = form ? *form : placed_as(held, wanted, ranks_);
  }

  // So that no rank computes a mask or a broadcast for the whole batch.
  std::optional<Placed> recorded_again(ValueId value, Cut cut, int depth) {
    const NodeId id = producers_[value];
    if (id == kNoNode || graph_.types[value].num_elements() == 0) return std::nullopt;
    const Node& node = graph_.nodes[id];
    const std::optional<Split> split = split_from_result(graph_, node, cut, ranks_);
    if (!split) return std::nullopt;
    const Rewriting in_place_of = replayer_.rewriting(id);
    return record_part(node, *split, depth + 1)[0];
  }

  Tensor operand_for(ValueId value, const std::optional<Cut>& cut, int depth) {
    if (cut) return placed(value, Placement::sharded(*cut), depth).tensor;
    const auto [copy, is_new] = own_copies_.try_emplace(value);
    if (is_new) copy->second = own_copy_of(placed(value, {}), ranks_);
    return copy->second;
  }

  PlacedValues record_part(const Node& node, const Split& split, int depth = 0) {
    Trace& trace = Trace::current();
    const bool scatters_terms = node.op == Op::scatter_add && !split.results[0];
    const bool adds_base_later = scatters_terms && !values_[node.operands[0]].has_terms();
    Tensors operands;
    for (const ValueId operand : node.operands) {
      if (scatters_terms && operands.empty()) {
        const auto& [dtype, shape] = graph_.types[operand];
        operands.push_back(adds_base_later ? zeros(shape, dtype) : values_[operand].tensor);
      } else {
        operands.push_back(operand_for(operand, split.operands[operands.size()], depth));
      }
    }
    const auto local = [&](const Shape& shape, Cut cut) { return local_shape(shape, cut, ranks_); };
    PlacedValues results;
    for (const Tensor& part :
         trace.append(node.op, operands, local_attributes(node, split, local))) {
      const std::optional<Cut>& cut = split.results[results.size()];
      results.push_back({part, cut ? Placement::sharded(*cut) : Placement::partial()});
    }
    if (adds_base_later) {
      const Tensor base = placed(node.operands[0], {}).tensor;
      return {{record(Op::add, {base, settled(results[0], ranks_).tensor})}};
    }
    if ((node.op == Op::amax || node.op == Op::amin) && !split.results[0]) {
      const Tensor candidates = stacked_over_ranks(results[0].tensor, ranks_);
      return {{record(node.op, {candidates}, {{"axes", Ints{0}}})}};
    }
    return results;
  }

  // The one for which the fewest bytes must be gathered.
  std::optional<Split> best_split(const Node& node) const {
    std::optional<Split> best;
    double least = std::numeric_limits<double>::infinity();
    for (size_t i = 0; i < node.operands.size() && least > 0; ++i) {
      const Placement& placement = values_[node.operands[i]].placement;
      if (!placement.is_sharded()) continue;
      std::optional<Split> split = split_from_operand(graph_, node, i, placement.cut, ranks_);
      if (!split) continue;
      double bytes = 0;
      for (size_t j = 0; j < node.operands.size(); ++j) {
        const Placement& other = values_[node.operands[j]].placement;
        if (!other.is_sharded() || other.cut == split->operands[j]) continue;
        bytes += static_cast<double>(graph_.types[node.operands[j]].num_bytes());
      }
      if (bytes >= least) continue;
      least = bytes;
      best = std::move(split);
    }
    return best;
  }

  // As a branch under vmap does, for the inputs of an example that takes it.
  bool picks_few_examples(const Node& node) const {
    if (node.op != Op::gather) return false;
    const Placed& source = values_[node.operands[0]];
    return source.placement == Placement::sharded({node.attributes.integer("axis")}) &&
           graph_.types[node.results[0]].num_elements() <= source.tensor.type().num_elements();
  }

  // Each rank offers what it has at those positions of its part.
  Tensor pick_examples(const Node& node) {
    const Tensor part = values_[node.operands[0]].tensor;
    const int64_t size = part.shape()[node.attributes.integer("axis")];
    const Tensor indices = record(Op::check_index, {placed(node.operands[1], {}).tensor},
                                  {{"size", (Dim(size) * ranks_.count).code()}});
    const Tensor offers = stacked_over_ranks(
        record(Op::gather, {part, remainder(indices, size)}, node.attributes), ranks_);
    const Tensor owners = unsqueeze(floor_divide(indices, size), 0);
    return squeeze(record(Op::gather, {offers, owners}, {{"axis", int64_t{0}}}), {0});
  }

  PlacedValues record_whole(const Node& node) {
    PlacedValues operands;
    for (const ValueId operand : node.operands) operands.push_back(placed(operand, {}));
    const bool is_constant = std::ranges::all_of(operands, &Placed::is_constant);
    PlacedValues results;
    for (const Tensor& result :
         Trace::current().append(node.op, tensors_of(operands), node.attributes)) {
      results.push_back({result, {}, is_constant, gives_zeros(node, operands)});
    }
    return results;
  }

  PlacedValues results_of(const Node& node, const PlacedValues& operands) {
    if (holds_subgraphs(node.op) || node.op == Op::barrier) {
      return partition_subgraph_op(node, operands, ranks_);
    }
    if (std::ranges::all_of(operands, &Placed::has_terms) &&
        keeps_terms(node, operands[0].tensor.dtype())) {
      return {{Trace::current().append(node.op, tensors_of(operands), node.attributes)[0],
               Placement::partial()}};
    }
    if (const std::optional<Split> split = best_split(node)) return record_part(node, *split);
    if (picks_few_examples(node)) return {{pick_examples(node)}};
    const auto is_sharded = [](const Placed& value) { return value.placement.is_sharded(); };
    if (decomposes_into_sums(node.op) && std::ranges::any_of(operands, is_sharded)) {
      const GraphData parts =
          decomposition_graph(node, kDataParallel, graph_.types_of(node.operands));
      return partition(parts, operands, ranks_);
    }
    return record_whole(node);
  }

  void visit(NodeId id) {
    const Node& node = graph_.nodes[id];
    PlacedValues operands;
    for (const ValueId operand : node.operands) operands.push_back(values_[operand]);
    const bool is_whole =
        std::ranges::all_of(operands, [](const Placed& x) { return x.placement.is_whole(); });
    // A node that another rewrite made, such as a backward node, goes on saying so.
    const bool keeps_maker = is_whole || !node.provenance.made_by.empty();
    const Rewriting in_place_of = replayer_.rewriting(id, keeps_maker ? "" : kDataParallel);
    const PlacedValues results = is_whole ? record_whole(node) : results_of(node, operands);
    replayer_.bind(id, tensors_of(results));
    for (size_t i = 0; i < results.size(); ++i) define(node.results[i], results[i]);
  }

  const GraphData& graph_;
  Ranks ranks_;
  Replayer replayer_;  // only for the nodes' origins
  std::vector<NodeId> producers_;
  std::vector<int> reads_;
  PlacedValues values_;
  std::map<std::pair<ValueId, std::optional<Cut>>, Placed> other_forms_;  // no cut: gathered
  std::map<ValueId, Tensor> own_copies_;
};

}  // namespace

PlacedValues partition(const GraphData& graph, const PlacedValues& inputs, const Ranks& ranks,
                       const Placements& wanted) {
  return Partitioner(graph, inputs, ranks).run(wanted);
}

}  // namespace plait::internal
