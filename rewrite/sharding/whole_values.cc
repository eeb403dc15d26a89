#include "plait/rewrite/sharding/whole_values.h"

#include <algorithm>
#include <ranges>
#include <string_view>

#include "plait/graph/core/buffer.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

Flags whole_results(const Node& node, const Flags& whole) {
  if (holds_subgraphs(node.op)) {
    const std::string name = body_names(node.op)[0];
    const GraphData& body = node.attributes.graph(name).data();
    const Flags inside = find_whole_values(body, whole_inputs_of(node, name, whole));
    Flags results;
    for (const NamedValue& output : body.outputs) results.push_back(inside[output.value]);
    return results;
  }
  const bool is_whole =
      info(node.op).family == Family::collective
          ? node.op == Op::replicated || node.op == Op::all_reduce || node.op == Op::all_gather
          : std::ranges::all_of(node.operands, [&](ValueId value) { return whole[value]; });
  return Flags(node.results.size(), is_whole);  // NOLINT: braces would make a list of two
}

// Unlike absl::Hash, it is not seeded for each process.
class Checksum {
 public:
  uint64_t value() const { return hash_; }

  void add(const Node& node) {
    add(std::string(info(node.op).name));
    for (const auto& [name, attribute] : node.attributes) {
      std::visit([this](const auto& value) { add(value); }, attribute);
    }
  }

 private:
  void add(const Graph& graph) {
    for (const Node& node : graph.data().nodes) add(node);
  }
  void add(const Array& array) { add_bytes(data_of(array), array.type().num_bytes()); }
  void add(const std::string& text) { add_bytes(text.data(), text.size()); }
  void add(const Ints& list) { add_bytes(list.data(), list.size() * sizeof(int64_t)); }
  template <class Number>
  void add(const Number& number) {
    add_bytes(&number, sizeof number);
  }
  void add_bytes(const void* data, size_t size) {
    hash_ = 31 * hash_ + std::hash<std::string_view>()({static_cast<const char*>(data), size});
  }

  uint64_t hash_ = 0;
};

}  // namespace

Flags whole_inputs_of(const Node& node, const std::string& name, const Flags& whole_values) {
  Flags inputs;
  for (const ValueId operand : node.operands | std::views::drop(node.op == Op::cond ? 1 : 0)) {
    inputs.push_back(whole_values[operand]);
  }
  inputs.resize(node.attributes.graph(name).data().inputs.size());
  return inputs;
}

Flags find_whole_values(const GraphData& graph, const Flags& whole_inputs) {
  Flags whole(graph.types.size());
  for (size_t i = 0; i < whole_inputs.size(); ++i) whole[graph.inputs[i].value] = whole_inputs[i];
  for (const Node& node : graph.nodes) {
    const Flags results = whole_results(node, whole);
    for (size_t i = 0; i < results.size(); ++i) whole[node.results[i]] = results[i];
  }
  return whole;
}

uint64_t hash_of_shared_work(const GraphData& graph) {
  const Flags whole = find_whole_values(graph, {});
  Flags is_shared(graph.types.size());  // What follows from whole inputs, and then what that needs.
  for (const Node& node : graph.nodes) {
    const bool follows =
        node.op == Op::replicated ||
        std::ranges::any_of(node.operands, [&](ValueId v) { return is_shared[v]; });
    for (const ValueId result : node.results) is_shared[result] = follows && whole[result];
  }
  Checksum checksum;
  for (const Node& node : std::views::reverse(graph.nodes)) {
    const bool counts = node.op == Op::own_copy || node.op == Op::own_shard ||
                        std::ranges::any_of(node.results, [&](ValueId v) { return is_shared[v]; });
    if (!counts) continue;
    checksum.add(node);
    for (const ValueId operand : node.operands) is_shared[operand] = whole[operand];
  }
  return checksum.value();
}

}  // namespace plait::internal
