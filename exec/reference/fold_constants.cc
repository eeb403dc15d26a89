#include "plait/exec/reference/fold_constants.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "plait/exec/reference/constant_folding.h"
#include "plait/exec/reference/reference.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/element.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/named_sizes.h"
#include "plait/rewrite/subgraphs/unused_work.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

constexpr const char* kPassName = "fold_constants";
constexpr int64_t kFewElements = 4096;

bool is_uniform(const Array& array) {
  const auto* bytes = static_cast<const char*>(data_of(array));
  const int64_t element = size_of(array.dtype());
  return std::memcmp(bytes, bytes + element, array.type().num_bytes() - element) == 0;
}

// A node without operands that gives `value` in place of a result of `original`.
Node source_for(const Node& original, ValueId result, const Array& value) {
  Node node = {.op = Op::constant,
               .results = {result},
               .attributes = {{"value", value}},
               .pinned = original.pinned,
               .provenance = original.provenance};
  node.provenance.made_by = kPassName;
  if (value.type().num_elements() > 0 && is_uniform(value)) {
    node.op = Op::full;
    node.attributes = {{"dtype", value.dtype()},
                       {"shape", value.shape()},
                       {"value", to_attribute(read_element(data_of(value), value.dtype(), 0))}};
  }
  return node;
}

class ConstantFolder {
 public:
  enum class Next : uint8_t { any_transform, planning };

  ConstantFolder(GraphData graph, Next next)
      : graph_(without_dead_nodes(std::move(graph))),
        next_(next),
        sources_(graph_.types.size(), kNoNode) {}

  GraphData fold() && {
    rewrite_subgraphs(graph_, [&](GraphData subgraph) {
      return ConstantFolder(std::move(subgraph), next_).fold();
    });
    std::vector<NodeId> new_ids;
    for (Node& node : std::exchange(graph_.nodes, {})) {
      new_ids.push_back(static_cast<NodeId>(graph_.nodes.size()));
      NodeId& forward = node.provenance.forward;
      if (forward != kNoNode) forward = new_ids[forward];
      if (const std::optional<std::vector<Array>> values = try_to_evaluate(node)) {
        for (size_t i = 0; i < values->size(); ++i) {
          append(source_for(node, node.results[i], (*values)[i]));
        }
      } else {
        append(std::move(node));
      }
    }
    return without_dead_nodes(std::move(graph_));
  }

 private:
  void append(Node node) {
    if (info(node.op).family == Family::source) {
      sources_[node.results[0]] = static_cast<NodeId>(graph_.nodes.size());
    }
    graph_.nodes.push_back(std::move(node));
  }

  const Node& source_of(ValueId value) const { return graph_.nodes[sources_[value]]; }

  // Whether every later transform would leave the node's value and type as they are now.
  bool is_settled(const Node& node) const {
    const auto is_weak = [&](ValueId value) { return source_of(value).op == Op::literal; };
    const auto may_be_cast = [&](ValueId value) {
      return accumulator_type(graph_.types[value].dtype) == f32;
    };
    if (node.op == Op::cast || std::ranges::all_of(node.operands, is_weak)) return false;
    return node.pinned || info(node.op).cast_class == CastClass::promote ||
           std::ranges::none_of(node.operands, may_be_cast);
  }

  bool is_worth_folding(const Node& node) const {
    const auto is_size = [&](ValueId value) { return source_of(value).op == Op::size; };
    if (touches_a_name(graph_, node) || std::ranges::any_of(node.operands, is_size)) return false;
    if (holds_subgraphs(node.op)) return false;  // Its operands do not tell how long it runs.
    if (info(node.op).family == Family::collective) return false;  // It depends on the rank.
    if (node.op == Op::custom_call) return false;                  // It may have no code here.
    int64_t most_elements = 0;
    int64_t largest_operand = 0;
    int64_t stored = 0;  // in bytes; `full` and `iota` store nothing
    int64_t written = 0;
    for (const ValueId operand : node.operands) {
      const TensorType& type = graph_.types[operand];
      most_elements = std::max(most_elements, type.num_elements());
      largest_operand = std::max(largest_operand, type.num_bytes());
      if (source_of(operand).op == Op::constant) stored += type.num_bytes();
    }
    for (const ValueId result : node.results) {
      most_elements = std::max(most_elements, graph_.types[result].num_elements());
      written += graph_.types[result].num_bytes();
    }
    if (most_elements <= kFewElements) return true;
    // A contraction's time grows faster than its data, and the reference is slow.
    return !info(node.op).contracts() && std::max(written, largest_operand) <= stored;
  }

  std::optional<std::vector<Array>> try_to_evaluate(const Node& node) const {
    const auto is_known = [&](ValueId value) { return sources_[value] != kNoNode; };
    if (node.operands.empty() || !std::ranges::all_of(node.operands, is_known) ||
        (next_ == Next::any_transform && !is_settled(node)) || !is_worth_folding(node)) {
      return std::nullopt;
    }
    std::vector<Array> operands;
    for (const ValueId operand : node.operands) {
      operands.push_back(evaluate_node(graph_, source_of(operand), {})[0]);
    }
    try {
      return evaluate_node(graph_, node, operands);
    } catch (const Error& error) {
      // A bad index is for the run to report.
      if (error.code() != absl::StatusCode::kOutOfRange) throw;
      return std::nullopt;
    }
  }

  GraphData graph_;
  Next next_;
  std::vector<NodeId> sources_;  // for each value, the node without operands that gives it
};

}  // namespace

GraphData fold_small_constants(GraphData graph) {
  return ConstantFolder(std::move(graph), ConstantFolder::Next::planning).fold();
}

}  // namespace plait::internal

namespace plait {

absl::StatusOr<Graph> fold_constants(const Graph& graph) {
  using internal::ConstantFolder;
  return internal::guarded([&] {
    internal::GraphData folded =
        ConstantFolder(graph.data(), ConstantFolder::Next::any_transform).fold();
    folded.transforms.emplace_back(internal::kPassName);
    return internal::finish_pass(std::move(folded), internal::kPassName);
  });
}

}  // namespace plait
