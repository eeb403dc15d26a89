#include "plait/trace/key_uses.h"

#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "plait/trace/secure_noise_op.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

std::string advice_for(const TensorType& key) {
  return absl::StrCat(
      ", so the numbers would repeat.\n",
      key.rank() > 0 && std::cmp_equal(key.shape.back(), SecureKey().size())
          ? "Give all leaves to one call, or get a key for each from make_secure_key."
          : "Get a key for each draw from random_split. If they are meant to repeat, draw from "
            "reuse_key(key).");
}

// The position of a key among a node's operands, and the stream that is read.
using Draws = std::set<std::pair<size_t, int64_t>>;

bool is_view_of_a_key(const GraphData& graph, const Node& node) {
  return info(node.op).family == Family::view && node.operands.size() == 1 &&
         graph.types[node.operands[0]].dtype == u32;
}

Draws draws_of(const Node& node) {
  if (node.op == Op::random_bits) return {{0, node.attributes.integer("stream")}};
  if (node.op == Op::custom_call && node.attributes.text("name") == kSecureNoise &&
      node.operands.size() > 1) {
    return {{1, node.attributes.integer("user.stream")}};
  }
  Draws draws;
  for (const char* name : body_names(node.op)) {
    const GraphData& body = subgraph_of(node.attributes, name);
    const size_t first = node.operands.size() - body.inputs.size();  // past a cond's predicate
    for (const Node& inner : body.nodes) {
      for (const auto& [position, stream] : draws_of(inner)) {
        const auto key = static_cast<size_t>(inner.operands[position]);
        if (key < body.inputs.size()) draws.emplace(first + key, stream);
      }
    }
  }
  return draws;
}

bool is_shared_by_steps(const Node& node, size_t position) {
  if (node.op != Op::while_loop && node.op != Op::scan) return false;
  const Attributes& loop = node.attributes;
  // The loop of a vmap in chunks shares a key where the user has asked vmap to.
  if (node.op == Op::scan && (loop.integer("length") < 2 || !node.provenance.made_by.empty())) {
    return false;
  }
  const int64_t past_carries = static_cast<int64_t>(position) - loop.integer("carries");
  if (past_carries < 0) {
    return std::cmp_equal(subgraph_of(loop).outputs[position].value, position);
  }
  return node.op == Op::while_loop || past_carries < loop.integer("shared");
}

}  // namespace

std::optional<std::string> KeyUses::add(const GraphData& graph, int64_t call) {
  const Node& node = graph.nodes.back();
  // A derivative draws again what its forward pass drew.
  if (node.provenance.made_by == "grad") return std::nullopt;
  for (const auto& [position, stream] : draws_of(node)) {
    const TensorType& key = graph.types[node.operands[position]];
    if (is_shared_by_steps(node, position)) {
      return absl::StrCat("every step of the loop draws from the same key", advice_for(key));
    }
    const Use use = {call, static_cast<NodeId>(graph.nodes.size() - 1)};
    const Use& first =
        uses_.try_emplace({identity_of(graph, node.operands[position]), stream}, use).first->second;
    if (first.call == call) continue;
    const Provenance& place = graph.nodes[first.node].provenance;
    return absl::StrCat("the key was used already",
                        place.file.empty() ? "" : absl::StrCat(" at ", place.file, ":", place.line),
                        advice_for(key));
  }
  return std::nullopt;
}

ValueId KeyUses::identity_of(const GraphData& graph, ValueId value) {
  while (identities_.size() < graph.types.size()) {
    identities_.push_back(static_cast<ValueId>(identities_.size()));
  }
  for (; nodes_seen_ < graph.nodes.size(); ++nodes_seen_) {
    const Node& node = graph.nodes[nodes_seen_];
    if (!is_view_of_a_key(graph, node)) continue;
    const std::pair source(identities_[node.operands[0]], node.attributes.hash());
    auto [entry, end] = views_.equal_range(source);
    while (entry != end && (graph.nodes[entry->second].op != node.op ||
                            graph.nodes[entry->second].attributes != node.attributes)) {
      ++entry;
    }
    if (entry == end) entry = views_.emplace(source, static_cast<NodeId>(nodes_seen_));
    identities_[node.results[0]] = graph.nodes[entry->second].results[0];
  }
  return identities_[value];
}

}  // namespace plait::internal
