// Nodes whose fingerprints are unique pair up first. Then each pair proposes pairs among its
// operands and its users, and the best proposal is taken, until none is left. So a match spreads
// from both ends of a graph, and over each edit on the way.
#include "plait/graph/diff/matching.h"

#include <algorithm>
#include <array>
#include <queue>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "absl/hash/hash.h"
#include "plait/graph/diff/fingerprints.h"

namespace plait::internal {
namespace {

// How many inserted or removed nodes a proposal may reach past.
constexpr size_t kMaxSkipped = 8;

// From weakest to strongest. "Skipping" passes over nodes that only one graph has.
enum class Evidence : uint8_t {
  same_place,  // another op, read by the same user
  one_of_equals,
  same_op_skipping,
  same_op,
  same_label_skipping,
  same_wiring,  // another op, between the same operands and the same user
  same_label,
};

using Ballot = std::tuple<Evidence, ItemId, ItemId>;
using Items = std::vector<ItemId>;
using Groups = std::unordered_map<size_t, std::array<Items, 2>>;  // before and after, by a hash

Fingerprints fingerprints_for(const Outline& outline, const Items& counterparts, bool is_before) {
  Hashes identities(outline.size());
  for (ItemId id = 0; id < outline.size(); ++id) {
    identities[id] = counterparts[id] == kNoItem ? absl::HashOf(is_before, id)
                     : is_before                 ? id
                                                 : counterparts[id];
  }
  return fingerprints_of(outline, identities);
}

class Matcher {
 public:
  Matcher(const Outline& before, const Outline& after, Matching signature)
      : outlines_{&before, &after},
        prints_{fingerprints_for(before, signature.in_after, true),
                fingerprints_for(after, signature.in_before, false)},
        matching_(std::move(signature)) {}

  Matching run() && {
    for (const auto kind :
         {&Fingerprints::context, &Fingerprints::upstream, &Fingerprints::downstream}) {
      pair_unique(kind);
    }
    for (ItemId a = 0; a < outlines_[0]->size(); ++a) {
      if (matching_.in_after[a] != kNoItem) propose_neighbours(a, matching_.in_after[a]);
    }
    take_proposals();
    for (const auto kind : {&Fingerprints::context, &Fingerprints::upstream, &Fingerprints::nearby,
                            &Fingerprints::dead_end}) {
      pair_in_order(kind);
    }
    return std::move(matching_);
  }

 private:
  using Kind = Hashes Fingerprints::*;
  // Evidence, whether the contexts agree, votes, and the two items. No hash value decides a tie,
  // since those differ from run to run.
  using Proposal = std::tuple<Evidence, bool, int, ItemId, ItemId>;

  const Item& item(int side, ItemId id) const { return (*outlines_[side])[id]; }
  bool agree(Kind kind, ItemId a, ItemId b) const {
    return (prints_[0].*kind)[a] == (prints_[1].*kind)[b];
  }
  bool is_free(int side, ItemId id) const {
    return item(side, id).node != nullptr &&
           (side == 0 ? matching_.in_after : matching_.in_before)[id] == kNoItem;
  }
  bool same_op(ItemId a, ItemId b) const { return item(0, a).node->op == item(1, b).node->op; }

  Groups free_nodes_by(Kind kind) const {
    Groups groups;
    for (const int side : {0, 1}) {
      for (ItemId id = outlines_[side]->size() - 1; id >= 0; --id) {
        if (is_free(side, id)) groups[(prints_[side].*kind)[id]][side].push_back(id);
      }
    }
    return groups;  // each from last to first
  }

  void pair_unique(Kind kind) {
    for (const auto& [hash, group] : free_nodes_by(kind)) {
      if (group[0].size() == 1 && group[1].size() == 1) matching_.add(group[0][0], group[1][0]);
    }
  }

  // Starts again in the parts that no proposal reached.
  void pair_in_order(Kind kind) {
    Groups groups = free_nodes_by(kind);
    for (ItemId a = 0; a < outlines_[0]->size(); ++a) {
      if (!is_free(0, a)) continue;
      Items& equals = groups[(prints_[0].*kind)[a]][1];
      while (!equals.empty() && !is_free(1, equals.back())) equals.pop_back();
      if (equals.empty()) continue;
      matching_.add(a, equals.back());
      propose_neighbours(a, equals.back());
      take_proposals();
    }
  }

  void propose(Evidence evidence, ItemId a, ItemId b) {
    const int votes = ++votes_[Ballot(evidence, a, b)];
    proposals_.emplace(evidence, agree(&Fingerprints::context, a, b), votes, a, b);
  }

  void propose_same_op(ItemId a, ItemId b) {
    propose(agree(&Fingerprints::label, a, b) ? Evidence::same_label : Evidence::same_op, a, b);
  }

  void take_proposals() {
    while (!proposals_.empty()) {
      const auto [evidence, same_context, votes, a, b] = proposals_.top();
      proposals_.pop();
      if (!is_free(0, a) || !is_free(1, b)) continue;
      if (evidence == Evidence::same_place && !read_alike(a, b)) continue;
      matching_.add(a, b);
      propose_neighbours(a, b);
    }
  }

  bool read_the_same(ItemId a, ItemId b) const {
    const auto paired = [&](const Wire& x, const Wire& y) {
      return matching_.in_after[x.producer] == y.producer ||
             agree(&Fingerprints::upstream, x.producer, y.producer);
    };
    return !item(0, a).operands.empty() &&
           std::ranges::equal(item(0, a).operands, item(1, b).operands, paired);
  }

  // Whether it is fair to say that one op replaced the other.
  bool read_alike(ItemId a, ItemId b) const {
    const std::vector<Wire>& old_wires = item(0, a).operands;
    const std::vector<Wire>& new_wires = item(1, b).operands;
    if (old_wires.size() == new_wires.size()) return true;
    return !old_wires.empty() && !new_wires.empty() &&
           matching_.in_after[old_wires[0].producer] == new_wires[0].producer;
  }

  void propose_neighbours(ItemId a, ItemId b) {
    const std::vector<Wire>& old_wires = item(0, a).operands;
    const std::vector<Wire>& new_wires = item(1, b).operands;
    for (size_t i = 0; i < std::min(old_wires.size(), new_wires.size()); ++i) {
      propose_producers(old_wires[i].producer, new_wires[i].producer);
    }
    propose_users({a, b});
  }

  // `id` and the nearest unmatched nodes that it is computed from.
  Items free_ancestors(int side, ItemId id) const {
    Items found = {id};
    for (size_t next = 0; next < found.size(); ++next) {
      for (const Wire& wire : item(side, found[next]).operands) {
        if (found.size() > kMaxSkipped) return found;
        if (is_free(side, wire.producer)) found.push_back(wire.producer);
      }
    }
    return found;
  }

  void propose_producers(ItemId a, ItemId b) {
    if (!is_free(0, a) || !is_free(1, b)) return;
    if (same_op(a, b)) {
      propose_same_op(a, b);
      return;
    }
    propose(read_the_same(a, b) ? Evidence::same_wiring : Evidence::same_place, a, b);
    const auto propose_if_same_op = [&](ItemId x, ItemId y) {
      if (!same_op(x, y)) return false;
      const bool same_label = agree(&Fingerprints::label, x, y);
      propose(same_label ? Evidence::same_label_skipping : Evidence::same_op_skipping, x, y);
      return true;
    };
    for (const ItemId further : free_ancestors(1, b)) {
      if (propose_if_same_op(a, further)) break;
    }
    for (const ItemId further : free_ancestors(0, a)) {
      if (propose_if_same_op(further, b)) break;
    }
  }

  // Users pair up if they alone read the value in their way. Finer hashes split those that do not.
  void propose_users(std::array<ItemId, 2> pair) {
    for (const Kind kind : {Kind(nullptr), &Fingerprints::label, &Fingerprints::context}) {
      Groups groups;
      for (const int side : {0, 1}) {
        for (const Wire& wire : item(side, pair[side]).uses) {
          if (!is_free(side, wire.user)) continue;
          const size_t detail = kind == nullptr ? 0 : (prints_[side].*kind)[wire.user];
          const Op op = item(side, wire.user).node->op;
          groups[absl::HashOf(op, wire.result, wire.operand, detail)][side].push_back(wire.user);
        }
      }
      bool undecided = false;
      for (const auto& [hash, group] : groups) {
        const auto& [old_users, new_users] = group;
        if (old_users.size() == 1 && new_users.size() == 1) {
          propose_same_op(old_users[0], new_users[0]);
          continue;
        }
        for (size_t i = 0; i < std::min(old_users.size(), new_users.size()); ++i) {
          undecided = true;
          if (kind != nullptr) propose(Evidence::one_of_equals, old_users[i], new_users[i]);
        }
      }
      if (!undecided) return;
    }
  }

  std::array<const Outline*, 2> outlines_;
  std::array<Fingerprints, 2> prints_;
  Matching matching_;
  std::priority_queue<Proposal> proposals_;
  std::unordered_map<Ballot, int, absl::Hash<Ballot>> votes_;
};

}  // namespace

Matching match_nodes(const Outline& before, const Outline& after, Matching signature) {
  if (same_nodes(before.graph(), after.graph())) {
    for (ItemId id = 0; id < before.size(); ++id) {
      if (before[id].node != nullptr) signature.add(id, id);
    }
    return signature;
  }
  return Matcher(before, after, std::move(signature)).run();
}

}  // namespace plait::internal
