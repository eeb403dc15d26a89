#include "plait/rewrite/chunking/batch_loops.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "plait/graph/core/interrupt.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

// A loop computes again what it needs of the earlier ones, so more of them would cost too much.
// That rules out a network with batch norms.
constexpr int kMaxLoops = 4;
// How many axes are laid out in loops, of those that reach the most bytes.
constexpr size_t kMaxAxes = 8;
// For all axes together. It keeps the search linear.
constexpr size_t kMaxVisitsOfAValue = 32;

double bytes_of(const GraphData& graph, ValueId value) {
  return static_cast<double>(graph.types[value].num_bytes());
}

double bytes_in_parts(const GraphData& graph, const BatchFlow& flow, NodeId id) {
  const Node& node = graph.nodes[id];
  double bytes = 0;
  for (const ValueId result : node.results) {
    if (flow.cuts.contains(result) && info(node.op).family != Family::view)
      bytes += bytes_of(graph, result);
  }
  return bytes;
}

// Whether the last bit of an example's value may decide the result. That of a body might.
bool compares_examples(const GraphData& graph, const BatchFlow& flow, const Node& node) {
  const auto is_float_part = [&](ValueId value) {
    return flow.cuts.contains(value) && is_float(graph.types[value].dtype);
  };
  const bool compares = node.operands.size() == 2 && graph.types[node.results[0]].dtype == boolean;
  return (compares || holds_subgraphs(node.op)) &&
         std::ranges::any_of(node.operands, is_float_part);
}

// Every node comes as late as it can, so that a loss is summed in the loop of its gradient.
class Levels {
 public:
  Levels(const FlowLinks& links, const BatchFlow& flow)
      : loops_after(links.graph.nodes.size()),
        is_needed_whole(links.graph.types.size()),
        links_(links),
        flow_(flow) {
    const GraphData& graph = links.graph;
    for (const NamedValue& output : graph.outputs) is_needed_whole[output.value] = true;
    for (auto id = static_cast<NodeId>(graph.nodes.size()); id-- > 0;) {
      const ValueIds& operands = graph.nodes[id].operands;
      for (size_t i = 0; i < operands.size(); ++i) {
        if (!is_direct(id, i)) is_needed_whole[operands[i]] = true;
        const NodeId producer = links.producers[operands[i]];
        if (producer == kNoNode) continue;
        const int between = flow.splits.contains(id) && !is_direct(id, i) ? 1 : 0;
        loops_after[producer] = std::max(loops_after[producer], loops_after[id] + between);
      }
    }
    if (compares_across_loops()) compute_each_value_once();
  }

  // Whether a node's loop, with so many after it, makes this operand too.
  bool makes_operand(NodeId id, size_t index, int level) const {
    const ValueId operand = links_.graph.nodes[id].operands[index];
    return is_direct(id, index) && !(flow_.cuts.contains(operand) && is_needed_whole[operand] &&
                                     loops_after[links_.producers[operand]] > level);
  }

  std::vector<int> loops_after;       // by node
  std::vector<bool> is_needed_whole;  // by value

 private:
  bool is_direct(NodeId id, size_t index) const {
    return flow_.splits.contains(id) && flow_.takes_as_made(links_.graph, id, index);
  }

  // Two loops may round one value differently. The gradient of a maximum would then find no element
  // that equals it.
  bool compares_across_loops() const {
    const GraphData& graph = links_.graph;
    std::vector<bool> follows_a_loop(graph.types.size());
    for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
      const Node& node = graph.nodes[id];
      bool follows = false;
      for (size_t i = 0; i < node.operands.size(); ++i) {
        const ValueId operand = node.operands[i];
        follows = follows || follows_a_loop[operand] ||
                  (flow_.splits.contains(links_.producers[operand]) && !makes_operand(id, i, 0));
      }
      if (follows && compares_examples(graph, flow_, node)) return true;
      for (const ValueId result : node.results) follows_a_loop[result] = follows;
    }
    return false;
  }

  void compute_each_value_once() {
    for (const auto& [value, cut] : flow_.cuts) {
      const auto is_later = [&, level = loops_after[links_.producers[value]]](NodeId reader) {
        return loops_after[reader] < level;
      };
      if (std::ranges::any_of(links_.readers[value], is_later)) is_needed_whole[value] = true;
    }
  }

  const FlowLinks& links_;
  const BatchFlow& flow_;
};

// Those that its results need, back to what exists in full before it.
std::vector<NodeId> nodes_of(const BatchLoop& loop, const FlowLinks& links, const Levels& levels) {
  std::set<NodeId> nodes;
  const int level = levels.loops_after[links.producers[loop.results[0]]];
  for (ValueIds pending = loop.results; !pending.empty();) {
    const NodeId id = links.producers[pending.back()];
    pending.pop_back();
    if (!nodes.insert(id).second) continue;
    const ValueIds& operands = links.graph.nodes[id].operands;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (levels.makes_operand(id, i, level)) pending.push_back(operands[i]);
    }
  }
  return {nodes.begin(), nodes.end()};
}

std::optional<BatchLoops> lay_out(const FlowLinks& links, BatchFlow flow) {
  const GraphData& graph = links.graph;
  const Levels levels(links, flow);
  std::vector<BatchLoop> loops(std::ranges::max(levels.loops_after) + 1);
  double split_bytes = 0;
  double whole_bytes = 0;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    BatchLoop& loop = loops[loops.size() - 1 - levels.loops_after[id]];
    if (!flow.splits.contains(id)) {
      loop.then.push_back(id);
      continue;
    }
    split_bytes += bytes_in_parts(graph, flow, id);
    for (const ValueId result : graph.nodes[id].results) {
      if (!levels.is_needed_whole[result]) continue;
      loop.results.push_back(result);
      if (flow.cuts.contains(result)) whole_bytes += bytes_of(graph, result);
    }
  }
  const auto has_results = [](const BatchLoop& loop) { return !loop.results.empty(); };
  if (split_bytes <= whole_bytes || std::ranges::count_if(loops, has_results) > kMaxLoops)
    return std::nullopt;
  double work = 0;
  for (BatchLoop& loop : loops) {
    if (has_results(loop)) loop.nodes = nodes_of(loop, links, levels);
    for (const NodeId id : loop.nodes) loop.bytes += bytes_in_parts(graph, flow, id);
    work += loop.bytes;
  }
  // An axis that needs work repeated is worth less.
  const double saved_bytes = (split_bytes - whole_bytes) * split_bytes / work;
  return BatchLoops{std::move(flow), std::move(loops), saved_bytes};
}

// The largest first. An axis is followed from the first value that has it.
std::multimap<double, BatchFlow, std::greater<>> find_flows(const FlowLinks& links) {
  const GraphData& graph = links.graph;
  std::multimap<double, BatchFlow, std::greater<>> flows;
  std::set<std::pair<ValueId, int64_t>> followed;
  size_t visits = 0;
  for (ValueId value = 0; value < std::ssize(graph.types); ++value) {
    const Shape& shape = graph.types[value].shape;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] < 2 || followed.contains({value, axis})) continue;
      if (visits > kMaxVisitsOfAValue * graph.types.size()) return flows;
      poll_interrupt();
      std::map<ValueId, Cut> reached;
      BatchFlow flow = follow_axis(links, value, axis, reached);
      visits += reached.size();
      for (const auto& [other, cut] : reached) followed.emplace(other, cut.axis);
      double bytes = 0;
      for (const auto& [id, split] : flow.splits) bytes += bytes_in_parts(graph, flow, id);
      if (bytes > 0) flows.emplace(bytes, std::move(flow));
      if (flows.size() > kMaxAxes) flows.erase(std::prev(flows.end()));
    }
  }
  return flows;
}

}  // namespace

std::optional<BatchLoops> find_batch_loops(const FlowLinks& links) {
  std::optional<BatchLoops> best;
  for (auto& [bytes, flow] : find_flows(links)) {
    if (best && bytes <= best->saved_bytes) break;
    std::optional<BatchLoops> loops = lay_out(links, std::move(flow));
    if (loops && (!best || loops->saved_bytes > best->saved_bytes)) best = std::move(loops);
  }
  return best;
}

}  // namespace plait::internal
