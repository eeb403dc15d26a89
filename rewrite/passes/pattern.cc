// A pattern's ops propose a match and its inputs. The pattern is then traced again for the types of
// those inputs, and only what equals that trace is replaced.
#include "plait/rewrite/passes/pattern.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "plait/rewrite/passes/pattern_matcher.h"
#include "plait/rewrite/passes/reported_replacement.h"

namespace plait::internal {
namespace {

// Fails on a pattern whose inputs a match could not determine.
LinkedGraph trace_pattern(const FlatFunction& fn, const std::vector<NamedType>& inputs) {
  LinkedGraph pattern(Graph(without_dead_nodes(value_or_throw(capture_flat(fn, inputs)).data())));
  const GraphData& data = pattern.data();
  if (data.nodes.empty()) fail("it returns an argument, and so holds no op to look for.");
  std::vector<bool> read(data.types.size());
  for (const Node& node : data.nodes) {
    for (const ValueId operand : node.operands) read[operand] = true;
  }
  for (const auto& [name, value] : data.inputs) {
    if (!read[value]) fail("its result does not depend on its argument '", name, "'.");
  }
  return pattern;
}

// The pattern for the examples, and for each other set of input types that has been proposed.
class TracedPatterns {
 public:
  TracedPatterns(const FlatFunction& fn, const std::vector<NamedType>& examples)
      : fn_(fn), examples_(examples), example_(trace_pattern(fn, examples)) {}

  const LinkedGraph& example() const { return example_; }

  // Nothing if the pattern does not apply to these types.
  const std::optional<LinkedGraph>& for_types(const Types& types) {
    std::string key;
    for (const TensorType& type : types) key += to_string(type);
    const auto [entry, is_new] = traced_.try_emplace(key);
    if (is_new) entry->second = trace_for(types);
    return entry->second;
  }

 private:
  std::optional<LinkedGraph> trace_for(const Types& types) const {
    std::vector<NamedType> inputs = examples_;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const DType example = inputs[i].type.dtype;
      if (is_float(example) ? !is_float(types[i].dtype) : types[i].dtype != example) return {};
      inputs[i].type = types[i];
    }
    absl::StatusOr<LinkedGraph> pattern = guarded([&] { return trace_pattern(fn_, inputs); });
    // A lack of memory or an interruption says nothing about the types.
    const absl::Status& status = pattern.status();
    if (absl::IsResourceExhausted(status) || absl::IsCancelled(status)) throw_if_error(status);
    return pattern.ok() ? std::optional(*std::move(pattern)) : std::nullopt;
  }

  const FlatFunction& fn_;
  const std::vector<NamedType>& examples_;
  LinkedGraph example_;
  std::map<std::string, std::optional<LinkedGraph>> traced_;
};

// Finds matches in one graph, first to last, that share no node.
class MatchFinder {
 public:
  MatchFinder(TracedPatterns& patterns, const Graph& graph)
      : patterns_(patterns),
        graph_(graph),
        live_(find_live_nodes(graph.data())),
        reads_(graph.data().types.size()),
        taken_(live_.size()) {
    const GraphData& data = graph.data();
    for (const NamedValue& output : data.outputs) ++reads_[output.value];
    for (size_t id = 0; id < data.nodes.size(); ++id) {
      if (!live_[id]) continue;
      for (const ValueId operand : data.nodes[id].operands) ++reads_[operand];
    }
  }

  // The match that gives `result`, if there is one that can be replaced.
  std::optional<Match> take_match(ValueId result) {
    if (reads_[result] == 0) return std::nullopt;
    std::optional<Match> found;
    const auto take = [&](const Match& match) {
      const std::vector<NodeId> nodes = nodes_to_remove(match, result);
      if (!are_removable(nodes, result)) return false;
      for (const NodeId id : nodes) taken_[id] = true;
      found = match;
      return true;
    };
    find_match(patterns_.example(), graph_, result, Likeness::ops, [&](const Match& proposal) {
      const auto& pattern = patterns_.for_types(graph_.data().types_of(proposal.inputs));
      return pattern && find_match(*pattern, graph_, result, Likeness::exact, take);
    });
    return found;
  }

 private:
  // Constants and promoted inputs may stay behind for other readers.
  std::vector<NodeId> nodes_to_remove(const Match& match, ValueId result) const {
    std::vector<NodeId> nodes = match.nodes;
    std::erase_if(nodes, [&](NodeId id) {
      const Node& node = graph_.data().nodes[id];
      if (id == graph_.producers[result]) return false;
      return node.operands.empty() || (graph_.is_promoted(node.results[0]) &&
                                       std::ranges::count(match.inputs, node.operands[0]) != 0);
    });
    return nodes;
  }

  bool are_removable(const std::vector<NodeId>& nodes, ValueId result) const {
    std::map<ValueId, int64_t> own_reads;
    for (const NodeId id : nodes) {
      if (taken_[id]) return false;
      for (const ValueId operand : graph_.data().nodes[id].operands) ++own_reads[operand];
    }
    return std::ranges::all_of(nodes, [&](NodeId id) {
      return std::ranges::all_of(graph_.data().nodes[id].results, [&](ValueId value) {
        return value == result || own_reads[value] == reads_[value];
      });
    });
  }

  TracedPatterns& patterns_;
  LinkedGraph graph_;
  std::vector<bool> live_;      // by node
  std::vector<int64_t> reads_;  // by value, counting outputs and live nodes
  std::vector<bool> taken_;     // by node
};

NodeReplacer match_replacer(TracedPatterns& patterns, const FlatFunction& replacement,
                            const Graph& graph) {
  return [&replacement, graph, finder = MatchFinder(patterns, graph)](
             NodeId id, const Replayer& earlier) mutable {
    const std::vector<Node>& nodes = graph.data().nodes;
    for (const ValueId result : nodes[id].results) {
      const std::optional<Match> match = finder.take_match(result);
      if (!match) continue;
      const auto is_pinned = [&](NodeId matched) { return nodes[matched].pinned; };
      return Replacement{.values = {result},
                         .tensors = replacement(earlier.tensors_of(match->inputs)).values,
                         .pinned = std::ranges::any_of(match->nodes, is_pinned),
                         .earlier_nodes = match->nodes};
    }
    return Replacement{};
  };
}

}  // namespace

Pass flat_pattern_pass(const std::string& name, const FlatFunction& pattern,
                       const FlatFunction& replacement, const std::vector<NamedType>& examples) {
  return {name, [=](const Graph& graph) {
            std::optional<TracedPatterns> patterns;
            try {
              patterns.emplace(pattern, examples);
            } catch (const Error& error) {
              fail_with(error.code(), name, ": in the pattern: ", error.what());
            }
            return replace_and_report(graph, name, [&](const Graph& part) {
              return match_replacer(*patterns, replacement, part);
            });
          }};
}

}  // namespace plait::internal
