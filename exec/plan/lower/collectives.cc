// What the planner does to a graph's ops that join ranks.
#include <algorithm>
#include <map>
#include <ranges>
#include <utility>
#include <vector>

#include "plait/exec/parallel/transport.h"
#include "plait/exec/plan/ir/def_use.h"
#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/graph/core/element.h"
#include "plait/rewrite/sharding/placement.h"
#include "plait/rewrite/subgraphs/unused_work.h"
#include "plait/trace/ops/shape.h"

namespace plait::internal {
namespace {

constexpr int64_t kWordsPerCounter = 4;

bool sends(Op op) {
  return op == Op::all_reduce || op == Op::all_gather || op == Op::reduce_scatter;
}

Tensor in_collective_form(const Node& node, const Tensor& x) {
  Attributes attributes = node.attributes;
  if (node.op != Op::reduce_scatter) attributes.set("counts_once", false);
  const DType sum_type = is_narrow_integer(x.dtype()) ? i32 : accumulator_type(x.dtype());
  const Tensor source = node.op == Op::all_gather ? x : converted(x, sum_type);
  if (node.op == Op::all_reduce) return converted(record(node.op, {source}, attributes), x.dtype());
  const int64_t axis = attributes.integer("axis");
  attributes.set("axis", int64_t{0});
  const Tensor result = record(node.op, {move_axis(source, axis, 0)}, attributes);
  return converted(move_axis(result, 0, axis), x.dtype());
}

// This rank's words of a draw, without the others'.
std::optional<Tensor> own_random_bits(const Node& shard, const Node& draw, const Tensor& key,
                                      int rank) {
  const int64_t size = draw.attributes.integer("size") / shard.attributes.integer("ranks");
  if (shard.attributes.integer("axis") != key.rank() - 1 || size % kWordsPerCounter != 0) {
    return std::nullopt;
  }
  const uint64_t offset = static_cast<uint64_t>(draw.attributes.integer("offset")) +
                          static_cast<uint64_t>(rank * (size / kWordsPerCounter));
  return record(Op::random_bits, {key},
                draw.attributes.with("size", size).with("offset", static_cast<int64_t>(offset)));
}

void turn_shard_into_slice(const GraphData& graph, Node& node, int rank) {
  const int64_t axis = node.attributes.integer("axis");
  const int64_t size = graph.types[node.results[0]].shape[axis];
  Ints stop = graph.types[node.operands[0]].shape;
  Ints start(stop.size(), 0);
  start[axis] = rank * size;
  stop[axis] = start[axis] + size;
  node.op = Op::slice;
  node.attributes = {{"start", start}, {"step", Ints(stop.size(), 1)}, {"stop", stop}};
}

// By value: whether a collective depends on it.
std::vector<bool> find_values_to_send(const GraphData& graph) {
  std::vector<bool> is_sent(graph.types.size());
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (!sends(node.op) &&
        std::ranges::none_of(node.results, [&](ValueId v) { return is_sent[v]; })) {
      continue;
    }
    for (const ValueId operand : node.operands) is_sent[operand] = true;
  }
  return is_sent;
}

class Scheduler {
 public:
  Scheduler(GraphData& graph, int64_t bucket_bytes)
      : graph_(graph),
        bucket_bytes_(bucket_bytes),
        is_sent_(find_values_to_send(graph)),
        is_received_(graph.types.size()),
        sum_of_(graph.types.size()),
        is_in_bucket_(graph.types.size()) {}

  void run() {
    std::vector<Node> nodes = std::exchange(graph_.nodes, {});
    for (const Node& node : nodes) {
      if (node.op == Op::all_reduce) sum_of_[node.operands[0]].push_back(&node);
    }
    for (const NamedValue& input : graph_.inputs) now_ready(input.value);
    std::vector<Node> deferred;
    for (Node& node : nodes) {
      node.provenance.forward = kNoNode;
      if (node.op == Op::all_reduce) continue;
      const bool receives = sends(node.op) || any(is_received_, node.operands);
      for (const ValueId result : node.results) is_received_[result] = receives;
      if (receives && !sends(node.op) && !any(is_sent_, node.results)) {
        deferred.push_back(std::move(node));
        continue;
      }
      for (const ValueId operand : node.operands) close_bucket_of(operand);
      graph_.nodes.push_back(node);
      for (const ValueId result : node.results) now_ready(result);
    }
    for (auto& [key, bucket] : buckets_) close(bucket);
    std::ranges::move(deferred, std::back_inserter(graph_.nodes));
  }

 private:
  struct Bucket {
    Node sums;
    int64_t bytes = 0;
  };

  static bool any(const std::vector<bool>& flags, const ValueIds& values) {
    return std::ranges::any_of(values, [&](ValueId value) { return flags[value]; });
  }

  // A sum that later collectives wait for, as of a batch norm, is not held up by the gradients.
  Bucket& bucket_for(ValueId total) {
    return buckets_[{graph_.types[total].dtype, is_sent_[total]}];
  }

  void now_ready(ValueId value) {
    for (ValueIds ready = {value}; !ready.empty();) {
      const ValueId term = ready.back();
      ready.pop_back();
      for (const Node* sum : sum_of_[term]) {
        close_bucket_of(term);
        add_to_bucket(*sum);
        ready.push_back(sum->results[0]);
      }
    }
  }

  void add_to_bucket(const Node& sum) {
    const ValueId total = sum.results[0];
    Bucket& bucket = bucket_for(total);
    if (bucket.sums.operands.empty()) {
      bucket.sums = sum;
      bucket.sums.provenance.forward = kNoNode;
    } else {
      bucket.sums.operands.push_back(sum.operands[0]);
      bucket.sums.results.push_back(total);
    }
    is_received_[total] = is_in_bucket_[total] = true;
    bucket.bytes += graph_.types[total].num_bytes();
    if (bucket.bytes >= bucket_bytes_) close(bucket);
  }

  void close_bucket_of(ValueId value) {
    if (is_in_bucket_[value]) close(bucket_for(value));
  }

  void close(Bucket& bucket) {
    if (bucket.sums.operands.empty()) return;
    for (const ValueId total : bucket.sums.results) is_in_bucket_[total] = false;
    graph_.nodes.push_back(std::exchange(bucket, {}).sums);
  }

  GraphData& graph_;
  int64_t bucket_bytes_;
  std::map<std::pair<DType, bool>, Bucket> buckets_;
  // By value.
  std::vector<bool> is_sent_;
  std::vector<bool> is_received_;  // it depends on a collective
  std::vector<std::vector<const Node*>> sum_of_;
  std::vector<bool> is_in_bucket_;
};

}  // namespace

// An own_shard stays until the collectives are scheduled.
GraphData lower_collectives(GraphData graph, const PlanOptions& options) {
  if (find_collective(graph) == nullptr) return graph;
  rewrite_subgraphs(
      graph, [&](GraphData subgraph) { return lower_collectives(std::move(subgraph), options); });
  const bool has_link = CommunicatorAccess::transport(options.communicator) != nullptr;
  const DefUse links(graph);
  return replace_nodes(graph, [&](const Node& node, const Replayer& values) {
    if (info(node.op).family != Family::collective) return Tensors{};
    Tensors tensors = values.tensors_of(node.operands);
    const bool is_alone = node.attributes.integer("ranks") == 1 && !has_link;
    if (is_alone || node.op == Op::own_copy || node.op == Op::replicated) return tensors;
    if (sends(node.op)) {
      for (Tensor& x : tensors) x = in_collective_form(node, x);
      return tensors;
    }
    const Node* draw = links.producer(node.operands[0], Op::random_bits);
    if (draw == nullptr) return Tensors{};
    const std::optional<Tensor> words = own_random_bits(
        node, *draw, values.tensors_of(draw->operands)[0], options.communicator.rank());
    return words ? Tensors{*words} : Tensors{};
  });
}

// Until here the graph is the same on all ranks, and so are the buckets.
GraphData schedule_collectives(GraphData graph, const PlanOptions& options) {
  for (Node& node : graph.nodes) {
    if (node.op == Op::own_shard) turn_shard_into_slice(graph, node, options.communicator.rank());
  }
  if (std::ranges::none_of(graph.nodes, sends, &Node::op)) return graph;
  Scheduler(graph, options.bucket_bytes).run();
  const std::vector<bool> all(graph.nodes.size(), true);
  return compacted(std::move(graph), all);
}

}  // namespace plait::internal
