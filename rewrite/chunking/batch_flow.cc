// Any choice of splits is right, since a value that is made in other parts than its reader takes is
// put together first. The choice only decides how much is saved.
#include "plait/rewrite/chunking/batch_flow.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "plait/rewrite/sharding/accumulation.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

constexpr int kMaxGeneratingOps = 6;

bool is_zero(const FlowLinks& links, ValueId value) {
  const Node* node = links.producer(value);
  return node != nullptr && node->op == Op::full &&
         node->attributes.scalar("value").to_double() == 0;
}

std::optional<Cut> cut_in(const std::map<ValueId, Cut>& cuts, ValueId value, int64_t shift = 0) {
  const auto entry = cuts.find(value);
  if (entry == cuts.end()) return std::nullopt;
  return entry->second.moved_to(entry->second.axis + shift);
}

class Flood {
 public:
  Flood(const FlowLinks& links, int64_t size) : links_(links), graph_(links.graph) {
    flow_.size = size;
  }

  const std::map<ValueId, Cut>& reached() const { return reached_; }

  void reach(ValueId value, const std::optional<Cut>& cut) {
    if (cut && !links_.is_generated[value] && reached_.emplace(value, *cut).second) {
      pending_.push_back(value);
    }
  }

  // Returns whether there was anything to do.
  bool spread() {
    const bool has_work = !pending_.empty();
    for (; !pending_.empty(); pending_.pop_front()) {
      const ValueId value = pending_.front();
      for (const NodeId reader : links_.readers[value]) follow_to_reader(value, reader);
      if (links_.producers[value] != kNoNode) follow_to_producer(value, links_.producers[value]);
    }
    return has_work;
  }

  // The inputs `terms` hold terms already.
  BatchFlow finished(const std::set<ValueId>& terms = {}) const {
    BatchFlow flow = flow_;
    flow.terms.insert(terms.begin(), terms.end());
    std::set<NodeId> waiting;  // in order, so that a node follows its operands
    const auto add_readers = [&](ValueId value) {
      waiting.insert(links_.readers[value].begin(), links_.readers[value].end());
    };
    std::ranges::for_each(flow.terms, add_readers);
    // With a further reader, a term would be summed twice over.
    const auto is_own_term = [&](ValueId v) {
      return flow.terms.contains(v) && links_.reads[v] == 1;
    };
    while (!waiting.empty()) {
      const NodeId id = waiting.extract(waiting.begin()).value();
      const Node& node = graph_.nodes[id];
      if (flow.splits.contains(id) || !std::ranges::all_of(node.operands, is_own_term) ||
          !keeps_terms(node, graph_.types[node.operands[0]].dtype))
        continue;
      flow.splits[id] = {std::vector<std::optional<Cut>>(node.operands.size()), {std::nullopt}};
      flow.terms.insert(node.results[0]);
      add_readers(node.results[0]);
    }
    return flow;
  }

 private:
  Ranks ranks() const { return {.count = flow_.size, .rehearsals = nullptr}; }

  bool is_open(NodeId id) const {
    return !flow_.splits.contains(id) && info(graph_.nodes[id].op).family != Family::collective;
  }

  void follow_to_reader(ValueId value, NodeId id) {
    const Node& node = graph_.nodes[id];
    for (size_t i = 0; i < node.operands.size() && is_open(id); ++i) {
      if (node.operands[i] != value) continue;
      if (node.op == Op::scan) return try_scan(id);
      try_split(id, split_from_operand(graph_, node, i, reached_.at(value), ranks()));
    }
  }

  void follow_to_producer(ValueId value, NodeId id) {
    const Node& node = graph_.nodes[id];
    if (!is_open(id)) return;
    if (node.op == Op::scan) return try_scan(id);
    const Cut cut = reached_.at(value);
    try_split(id, split_from_result(graph_, node, cut, ranks()));
    const int64_t length = graph_.types[value].shape[cut.axis];
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const Shape& shape = graph_.types[node.operands[i]].shape;
      for (int64_t axis = 0; axis < std::ssize(shape) && is_open(id); ++axis) {
        if (shape[axis] != length) continue;
        const auto split = split_from_operand(graph_, node, i, cut.moved_to(axis), ranks());
        if (split && split->results[value - node.results[0]] == cut) try_split(id, split);
      }
    }
  }

  bool agrees(const ValueIds& values, const std::vector<std::optional<Cut>>& cuts) const {
    for (size_t i = 0; i < values.size(); ++i) {
      const std::optional<Cut> known = cut_in(reached_, values[i]);
      if (known && cuts[i] && known != cuts[i]) return false;
    }
    return true;
  }

  // Whether the results that have no cut can be put together from those of the parts.
  bool has_usable_terms(const Node& node) const {
    if (node.op == Op::scatter_add) return is_zero(links_, node.operands[0]);
    const Family family = info(node.op).family;
    return family == Family::reduction || family == Family::contraction || node.op == Op::scan;
  }

  bool try_split(NodeId id, const std::optional<Split>& split) {
    const Node& node = graph_.nodes[id];
    if (!split || !agrees(node.operands, split->operands) || !agrees(node.results, split->results))
      return false;
    if (std::ranges::count(split->results, std::optional<Cut>()) > 0 && !has_usable_terms(node))
      return false;
    flow_.splits[id] = *split;
    for (size_t i = 0; i < node.operands.size(); ++i) reach(node.operands[i], split->operands[i]);
    for (size_t i = 0; i < node.results.size(); ++i) {
      const std::optional<Cut>& cut = split->results[i];
      reach(node.results[i], cut);
      if (cut) {
        flow_.cuts[node.results[i]] = *cut;
      } else if (node.op != Op::amax && node.op != Op::amin && node.op != Op::scan) {
        flow_.terms.insert(node.results[i]);
      }
    }
    return true;
  }

  // A scan is split if its body can do without any value in full.
  void try_scan(NodeId id) {
    if (!tried_scans_.insert(id).second) return;
    const Node& scan = graph_.nodes[id];
    const FlowLinks inner(subgraph_of(scan.attributes));
    const GraphData& body = inner.graph;
    const auto carries = static_cast<size_t>(scan.attributes.integer("carries"));
    const size_t first_sequence = carries + scan.attributes.integer("shared");

    Flood flood(inner, flow_.size);
    const auto enter = [&](ValueId outside, ValueId inside, bool is_stacked) {
      const std::optional<Cut> cut = cut_in(reached_, outside, is_stacked ? -1 : 0);
      if (cut && cut->axis >= 0) flood.reach(inside, cut);
    };
    for (size_t i = 0; i < body.inputs.size(); ++i)
      enter(scan.operands[i], body.inputs[i].value, i >= first_sequence);
    for (size_t i = 0; i < body.outputs.size(); ++i)
      enter(scan.results[i], body.outputs[i].value, i >= carries);
    while (flood.spread()) {
      for (size_t i = 0; i < carries; ++i) {
        flood.reach(body.inputs[i].value, cut_in(flood.reached_, body.outputs[i].value));
        flood.reach(body.outputs[i].value, cut_in(flood.reached_, body.inputs[i].value));
      }
    }
    if (flood.reached_.empty()) return;
    for (const NamedValue& input : body.inputs) {
      if (const auto cut = cut_in(flood.reached_, input.value))
        flood.flow_.cuts[input.value] = *cut;
    }
    auto flow = std::make_shared<BatchFlow>(flood.with_sums_in_carries(scan, links_));
    if (!needs_no_whole(*flow, body, carries)) return;

    Split split;
    for (size_t i = 0; i < body.inputs.size(); ++i)
      split.operands.push_back(cut_in(flow->cuts, body.inputs[i].value, i >= first_sequence));
    for (size_t i = 0; i < body.outputs.size(); ++i) {
      split.results.push_back(i < carries ? split.operands[i]
                                          : cut_in(flow->cuts, body.outputs[i].value, 1));
    }
    if (!try_split(id, split)) return;
    for (size_t i = 0; i < body.outputs.size(); ++i) {
      if (flow->terms.contains(body.outputs[i].value)) flow_.terms.insert(scan.results[i]);
    }
    flow_.bodies[id] = std::move(flow);
  }

  // For the body of `scan`. A carry that starts from zero may collect terms.
  BatchFlow with_sums_in_carries(const Node& scan, const FlowLinks& outer) const {
    std::set<ValueId> sums;
    const int64_t carries = scan.attributes.integer("carries");
    for (int64_t i = 0; i < carries; ++i) {
      const ValueId input = graph_.inputs[i].value;
      if (!reached_.contains(input) && is_zero(outer, scan.operands[i])) sums.insert(input);
    }
    while (true) {
      BatchFlow flow = finished(sums);
      size_t dropped = 0;
      for (int64_t i = 0; i < carries; ++i) {
        if (!flow.terms.contains(graph_.outputs[i].value))
          dropped += sums.erase(graph_.inputs[i].value);
      }
      if (dropped == 0) return flow;
    }
  }

  static bool needs_no_whole(const BatchFlow& flow, const GraphData& body, size_t carries) {
    const auto is_part = [&](ValueId v) { return flow.cuts.contains(v) || flow.terms.contains(v); };
    for (NodeId id = 0; id < std::ssize(body.nodes); ++id) {
      const Node& node = body.nodes[id];
      const bool is_split = flow.splits.contains(id);
      if (is_split && !std::ranges::all_of(node.results, is_part)) return false;
      for (size_t i = 0; i < node.operands.size(); ++i) {
        if (is_part(node.operands[i]) && !(is_split && flow.takes_as_made(body, id, i)))
          return false;
      }
    }
    for (size_t i = 0; i < carries; ++i) {
      const ValueId before = body.inputs[i].value;
      const ValueId after = body.outputs[i].value;
      if (flow.terms.contains(before) != flow.terms.contains(after) ||
          (flow.cuts.contains(after) && cut_in(flow.cuts, after) != cut_in(flow.cuts, before)))
        return false;
    }
    return true;
  }

  const FlowLinks& links_;
  const GraphData& graph_;
  BatchFlow flow_;
  std::map<ValueId, Cut> reached_;
  std::deque<ValueId> pending_;
  std::set<NodeId> tried_scans_;
};

}  // namespace

FlowLinks::FlowLinks(const GraphData& of)
    : graph(of),
      producers(find_producers(of)),
      readers(of.types.size()),
      reads(count_reads(of)),
      is_generated(of.types.size()) {
  std::vector<int> depth(graph.types.size(), kMaxGeneratingOps);
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    int deepest = 0;
    for (const ValueId operand : node.operands) {
      if (readers[operand].empty() || readers[operand].back() != id) readers[operand].push_back(id);
      deepest = std::max(deepest, depth[operand]);
    }
    const Family family = info(node.op).family;
    if (deepest < kMaxGeneratingOps && (node.op == Op::full || node.op == Op::iota ||
                                        family == Family::elementwise || family == Family::view)) {
      depth[node.results[0]] = deepest + 1;
      is_generated[node.results[0]] = true;
    }
  }
}

bool BatchFlow::takes_as_made(const GraphData& graph, NodeId id, size_t index) const {
  const Split& split = splits.at(id);
  const ValueId operand = graph.nodes[id].operands[index];
  if (split.operands[index]) return split.operands[index] == cut_in(cuts, operand);
  const auto is_cut = [](const std::optional<Cut>& cut) { return cut.has_value(); };
  return terms.contains(operand) && std::ranges::none_of(split.operands, is_cut) &&
         std::ranges::none_of(split.results, is_cut) && !bodies.contains(id);
}

BatchFlow follow_axis(const FlowLinks& links, ValueId value, int64_t axis,
                      std::map<ValueId, Cut>& reached) {
  Flood flood(links, links.graph.types[value].shape[axis]);
  flood.reach(value, Cut{axis});
  flood.spread();
  reached = flood.reached();
  return flood.finished();
}

}  // namespace plait::internal
