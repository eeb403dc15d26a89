#include "plait/graph/diff/fingerprints.h"

#include <numeric>
#include <string_view>

#include "absl/hash/hash.h"
#include "plait/graph/core/buffer.h"

namespace plait::internal {
namespace {

constexpr int kNearbySteps = 3;

size_t hash_of_graph(const Graph& graph) {
  const Outline outline(graph);
  Hashes positions(outline.size());
  for (ItemId id = 0; id < outline.size(); ++id) {
    if (outline[id].node == nullptr) positions[id] = outline[id].position;
  }
  const Hashes context = fingerprints_of(outline, positions).context;
  return std::accumulate(context.begin(), context.end(), size_t{0});
}

// Attributes::hash reads only the start of an array and the size of a subgraph.
size_t hash_of_node(const Node& node) {
  size_t hash = absl::HashOf(node.op, node.pinned, node.attributes.hash());
  for (const auto& [name, value] : node.attributes) {
    if (const Array* array = std::get_if<Array>(&value)) {
      const std::string_view bytes(static_cast<const char*>(data_of(*array)),
                                   array->type().num_bytes());
      hash = absl::HashOf(hash, bytes);
    } else if (const Graph* subgraph = std::get_if<Graph>(&value)) {
      hash = absl::HashOf(hash, hash_of_graph(*subgraph));
    }
  }
  return hash;
}

size_t with_operands(size_t hash, const Item& item, const Hashes& of_producers) {
  for (const Wire& wire : item.operands) {
    hash = absl::HashOf(hash, of_producers[wire.producer], wire.result);
  }
  return hash;
}

Hashes spread_forwards(const Outline& outline, Hashes hashes) {
  for (ItemId id = 0; id < outline.size(); ++id) {
    hashes[id] = with_operands(hashes[id], outline[id], hashes);
  }
  return hashes;
}

Hashes spread_backwards(const Outline& outline, Hashes hashes) {
  for (ItemId id = outline.size() - 1; id >= 0; --id) {
    size_t uses = 0;  // a sum, since their order means nothing
    for (const Wire& wire : outline[id].uses) {
      uses += absl::HashOf(hashes[wire.user], wire.operand, wire.result);
    }
    hashes[id] = absl::HashOf(hashes[id], uses);
  }
  return hashes;
}

}  // namespace

Fingerprints fingerprints_of(const Outline& outline, const Hashes& identities) {
  Fingerprints prints;
  for (ItemId id = 0; id < outline.size(); ++id) {
    const Item& item = outline[id];
    size_t hash =
        item.node != nullptr ? hash_of_node(*item.node) : absl::HashOf(item.kind, identities[id]);
    for (const ValueId value : item.values) {
      const TensorType& type = outline.graph().types[value];
      hash = absl::HashOf(hash, type.dtype, type.shape);
    }
    prints.label.push_back(hash);
  }
  prints.nearby = prints.label;
  for (int step = 0; step < kNearbySteps; ++step) {
    // Backwards, so that the operands still have the hashes of the step before.
    for (ItemId id = outline.size() - 1; id >= 0; --id) {
      prints.nearby[id] = with_operands(prints.label[id], outline[id], prints.nearby);
    }
  }
  prints.upstream = spread_forwards(outline, prints.label);
  prints.downstream = spread_backwards(outline, prints.label);
  prints.context = prints.upstream;
  for (int round = 0; round < 2; ++round) {
    prints.context = spread_forwards(outline, spread_backwards(outline, prints.context));
  }
  prints.dead_end = prints.context;
  for (ItemId id = 0; id < outline.size(); ++id) {
    const Item& item = outline[id];
    if (item.node != nullptr && item.uses.empty())
      prints.dead_end[id] = absl::HashOf(item.node->op);
  }
  return prints;
}

}  // namespace plait::internal
