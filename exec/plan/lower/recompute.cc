#include "plait/exec/plan/lower/recompute.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "plait/exec/plan/lower/kernel_ops.h"
#include "plait/exec/plan/roots.h"

namespace plait::internal {
namespace {

// With fewer library calls in between, the value is soon dead anyway.
constexpr int kMinCallsBetween = 4;
constexpr size_t kMaxCopiedNodes = 24;

class Recomputer {
 public:
  explicit Recomputer(const GraphData& graph)
      : graph_(graph),
        producers_(find_producers(graph)),
        last_reader_(graph.types.size(), kNoNode),
        last_call_(graph.types.size()) {
    for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
      for (const ValueId operand : graph.nodes[id].operands) last_reader_[operand] = id;
    }
  }

  bool has_copied() const { return has_copied_; }

  // Call for each node in order.
  Tensors operator()(const Node& node, const Replayer& values) {
    if (info(node.op).family != Family::contraction && node.op != Op::linear) return {};
    const auto now = static_cast<NodeId>(&node - graph_.nodes.data());
    Tensors operands = values.tensors_of(node.operands);
    ++calls_;
    for (size_t i = 0; i < operands.size(); ++i) {
      const ValueId root =
          root_of(graph_, producers_, node.operands[i], [](ValueId) { return false; });
      const std::optional<int> previous = std::exchange(last_call_[root], calls_);
      if (!previous || calls_ - *previous <= kMinCallsBetween || last_reader_[root] > now) continue;
      if (const auto nodes = nodes_to_copy(node.operands[i], now)) {
        operands[i] = copy_of(*nodes, values);
        has_copied_ = true;
      }
    }
    return Trace::current().append(node.op, operands, node.attributes);
  }

 private:
  // The nodes from values that are at hand to `target`. At least one of those must be as large as
  // the target and be read later, so that the copy can share that reader's kernel.
  std::optional<std::set<NodeId>> nodes_to_copy(ValueId target, NodeId now) const {
    const int64_t elements = graph_.types[target].num_elements();
    std::set<NodeId> nodes;
    bool shares_a_read = false;
    for (ValueIds pending = {target}; !pending.empty();) {
      const ValueId value = pending.back();
      pending.pop_back();
      const bool is_large = graph_.types[value].num_elements() >= elements;
      if (!is_large || producers_[value] == kNoNode) continue;
      if (last_reader_[value] > now) {
        shares_a_read = true;
        continue;
      }
      const Node& node = graph_.nodes[producers_[value]];
      const Family family = info(node.op).family;
      if ((family != Family::elementwise && family != Family::view) || node.op == Op::check_index ||
          nodes.size() == kMaxCopiedNodes) {
        return std::nullopt;
      }
      if (!nodes.insert(producers_[value]).second) continue;
      pending.insert(pending.end(), node.operands.begin(), node.operands.end());
    }
    const auto computes = [&](NodeId id) {
      return info(graph_.nodes[id].op).family == Family::elementwise;
    };
    return shares_a_read && std::ranges::any_of(nodes, computes) ? std::optional(nodes)
                                                                 : std::nullopt;
  }

  // The result of the last one.
  Tensor copy_of(const std::set<NodeId>& nodes, const Replayer& values) const {
    std::map<ValueId, Tensor> copies;
    for (const NodeId id : nodes) {
      const Node& node = graph_.nodes[id];
      Tensors operands = values.tensors_of(node.operands);
      for (size_t i = 0; i < operands.size(); ++i) {
        if (copies.contains(node.operands[i])) operands[i] = copies.at(node.operands[i]);
      }
      const Rewriting in_place_of(node);
      copies[node.results[0]] = Trace::current().append(node.op, operands, node.attributes)[0];
    }
    return copies.rbegin()->second;
  }

  const GraphData& graph_;
  std::vector<NodeId> producers_;
  // By value.
  std::vector<NodeId> last_reader_;
  std::vector<std::optional<int>> last_call_;  // that read it so far, as a count of calls
  int calls_ = 0;
  bool has_copied_ = false;
};

}  // namespace

std::optional<GraphData> with_activations_recomputed(const GraphData& graph) {
  Recomputer recomputer(graph);
  GraphData result = replace_nodes(graph, std::ref(recomputer));
  if (!recomputer.has_copied()) return std::nullopt;
  return without_dead_nodes(std::move(result));
}

}  // namespace plait::internal
