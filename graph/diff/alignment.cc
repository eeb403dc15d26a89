#include "plait/graph/diff/alignment.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/element.h"

namespace plait::internal {
namespace {

std::vector<ItemId> items_of_kind(const Outline& outline, ItemKind kind) {
  std::vector<ItemId> items;
  for (ItemId id = 0; id < outline.size(); ++id) {
    if (outline[id].kind == kind) items.push_back(id);
  }
  return items;
}

// The inputs and outputs of a subgraph count by position alone.
Alignment align_level(const Graph& before, const Graph& after, bool is_subgraph);

// Pairs inputs with inputs and outputs with outputs: namesakes if `by_name`, and the rest in order.
Matching match_signature(const Outline& before, const Outline& after, bool by_name) {
  Matching matching = {std::vector(before.size(), kNoItem), std::vector(after.size(), kNoItem)};
  for (const ItemKind kind : {ItemKind::input, ItemKind::output}) {
    std::vector<ItemId> olds = items_of_kind(before, kind);
    std::vector<ItemId> news = items_of_kind(after, kind);
    if (by_name) {
      std::unordered_map<std::string, ItemId> named;
      for (const ItemId a : olds) named[before.name(a)] = a;
      for (const ItemId b : news) {
        if (const auto a = named.find(after.name(b)); a != named.end()) matching.add(a->second, b);
      }
      std::erase_if(olds, [&](ItemId a) { return matching.in_after[a] != kNoItem; });
      std::erase_if(news, [&](ItemId b) { return matching.in_before[b] != kNoItem; });
    }
    for (size_t i = 0; i < std::min(olds.size(), news.size()); ++i) matching.add(olds[i], news[i]);
  }
  return matching;
}

// The place of each input and output among those with a counterpart, which an added one leaves be.
std::vector<int> relative_places(const Outline& outline, const std::vector<ItemId>& counterparts) {
  std::vector<int> places(outline.size());
  int next = 0;
  for (ItemId id = 0; id < outline.size(); ++id) {
    if (outline[id].node == nullptr && counterparts[id] != kNoItem) places[id] = next++;
  }
  return places;
}

// For arrays of one type that differ.
std::string note_on_elements(const Array& before, const Array& after) {
  const int64_t size = size_of(before.dtype());
  const char* old_bytes = static_cast<const char*>(data_of(before));
  const char* new_bytes = static_cast<const char*>(data_of(after));
  int64_t differing = 0;
  int64_t first = 0;
  for (int64_t i = before.type().num_elements() - 1; i >= 0; --i) {
    if (std::memcmp(old_bytes + i * size, new_bytes + i * size, size) == 0) continue;
    ++differing;
    first = i;
  }
  Ints index = row_major_strides(before.shape());
  for (size_t axis = 0; axis < index.size(); ++axis) {
    index[axis] = first / index[axis] % before.shape()[axis];
  }
  const std::string was = format_scalar(read_element(old_bytes, before.dtype(), first));
  const std::string is = format_scalar(read_element(new_bytes, before.dtype(), first));
  return absl::StrCat(differing, " of ", before.type().num_elements(), " elements ",
                      differing == 1 ? "differs" : "differ", ", first at ", bracketed(index), ": ",
                      was, " became ", is, was == is ? " with other bits" : "");
}

// Whether they are the same. If not, adds what the lines will not show to `change`.
bool compare_attribute(const std::string& name, const Attribute& before, const Attribute& after,
                       Change& change) {
  if (std::holds_alternative<Graph>(before) && std::holds_alternative<Graph>(after)) {
    Alignment inner = align_level(std::get<Graph>(before), std::get<Graph>(after), true);
    if (inner.changes.empty()) return true;
    change.subgraphs.push_back({name, std::make_shared<const Alignment>(std::move(inner))});
    return false;
  }
  if (Attributes{{name, before}} == Attributes{{name, after}}) return true;
  const Array* old_array = std::get_if<Array>(&before);
  const Array* new_array = std::get_if<Array>(&after);
  if (old_array != nullptr && new_array != nullptr && old_array->type() == new_array->type()) {
    change.notes.push_back(note_on_elements(*old_array, *new_array));
  }
  return false;
}

void compare_attributes(const Node& before, const Node& after, Change& change) {
  const bool retyped = std::ranges::count(change.aspects, "type") > 0;
  for (const auto& [name, value] : after.attributes) {
    const Attribute* old_value = before.attributes.find(name);
    if (old_value != nullptr && compare_attribute(name, *old_value, value, change)) continue;
    if (retyped && (name == "dtype" || name == "shape")) continue;  // the type says it already
    change.aspects.push_back("attribute " + name);
  }
  for (const auto& [name, value] : before.attributes) {
    if (after.attributes.find(name) == nullptr) change.aspects.push_back("attribute " + name);
  }
}

// Walks back from two values in step, past nodes with the same op, to the inputs where they part.
std::vector<std::pair<ItemId, ItemId>> parting_inputs(const Alignment& alignment, ItemId a,
                                                      ItemId b) {
  constexpr size_t kMaxSteps = 64;
  std::vector<std::pair<ItemId, ItemId>> pairs = {{a, b}};
  std::vector<std::pair<ItemId, ItemId>> inputs;
  for (size_t next = 0; next < std::min(pairs.size(), kMaxSteps); ++next) {
    const Item& before = alignment.before[pairs[next].first];
    const Item& after = alignment.after[pairs[next].second];
    if (before.node == nullptr && after.node == nullptr) inputs.push_back(pairs[next]);
    if (before.node == nullptr || after.node == nullptr || before.node->op != after.node->op)
      continue;
    for (size_t i = 0; i < std::min({before.operands.size(), after.operands.size(), kMaxSteps});
         ++i) {
      const std::pair pair(before.operands[i].producer, after.operands[i].producer);
      if (pairs.size() < kMaxSteps && alignment.matching.in_after[pair.first] != pair.second &&
          std::ranges::count(pairs, pair) == 0) {
        pairs.push_back(pair);
      }
    }
  }
  return inputs;
}

// Numbers are each graph's own, so the two lines may well show another operand under the same one.
void explain_operand(const Alignment& alignment, const Wire& before, const Wire& after,
                     Change& change) {
  const std::string operand = absl::StrCat("operand ", after.operand, ": ");
  const std::string name = alignment.before.name(before.producer);
  if (alignment.matching.in_after[before.producer] == after.producer) return;
  const size_t notes = change.notes.size();
  if (alignment.before[before.producer].node != nullptr) {
    for (const auto& [a, b] : parting_inputs(alignment, before.producer, after.producer)) {
      change.notes.push_back(absl::StrCat(operand, "it came from ", alignment.before.name(a),
                                          ", and now comes from ", alignment.after.name(b)));
    }
  }
  if (change.notes.size() > notes || name != alignment.after.name(after.producer)) return;
  const ItemId moved = alignment.matching.in_after[before.producer];
  change.notes.push_back(
      absl::StrCat(operand, name, " is another value now; the old one ",
                   moved == kNoItem ? "is gone" : "is " + alignment.after.name(moved)));
}

Change compare_items(const Alignment& alignment, ItemId a, ItemId b, bool is_subgraph) {
  const Item& before = alignment.before[a];
  const Item& after = alignment.after[b];
  Change change = {a, b};
  const bool same_op = before.node == nullptr || before.node->op == after.node->op;
  if (!same_op) change.aspects.emplace_back("op");
  if (alignment.before.types(a) != alignment.after.types(b)) change.aspects.emplace_back("type");
  for (size_t i = 0; i < std::max(before.operands.size(), after.operands.size()); ++i) {
    const bool same =
        i < before.operands.size() && i < after.operands.size() &&
        alignment.matching.in_after[before.operands[i].producer] == after.operands[i].producer &&
        before.operands[i].result == after.operands[i].result;
    if (same) continue;
    change.aspects.push_back(absl::StrCat("operand ", i));
    if (i < std::min(before.operands.size(), after.operands.size())) {
      explain_operand(alignment, before.operands[i], after.operands[i], change);
    }
  }
  if (before.node == nullptr && !is_subgraph) {
    if (alignment.before.name(a) != alignment.after.name(b)) change.aspects.emplace_back("name");
    if (alignment.before.role(a) != alignment.after.role(b)) change.aspects.emplace_back("role");
  }
  if (before.node == nullptr) return change;
  if (same_op) compare_attributes(*before.node, *after.node, change);
  if (before.node->pinned != after.node->pinned) change.aspects.emplace_back("pin");
  return change;
}

std::string note_on_position(const Alignment& alignment, ItemId a, ItemId b) {
  const int32_t was = alignment.before[a].position;
  const int32_t is = alignment.after[b].position;
  const ItemId displaced = a - was + is;
  const bool had_one = displaced < alignment.before.size() &&
                       alignment.before[displaced].kind == alignment.before[a].kind;
  return absl::StrCat(
      "position ", was, " became ", is,
      had_one && displaced != a ? ", where " + alignment.before.name(displaced) + " was" : "");
}

std::vector<Change> find_changes(const Alignment& alignment, bool is_subgraph) {
  const Matching& matching = alignment.matching;
  const std::vector<int> old_places = relative_places(alignment.before, matching.in_after);
  const std::vector<int> new_places = relative_places(alignment.after, matching.in_before);
  std::vector<Change> changes;
  ItemId passed = 0;
  const auto list_removed_before = [&](ItemId end) {
    for (; passed < end; ++passed) {
      if (matching.in_after[passed] == kNoItem) changes.push_back({.before = passed});
    }
  };
  for (ItemId b = 0; b < alignment.after.size(); ++b) {
    const ItemId a = matching.in_before[b];
    if (a == kNoItem) {
      changes.push_back({.after = b});
      continue;
    }
    list_removed_before(a);
    Change change = compare_items(alignment, a, b, is_subgraph);
    if (old_places[a] != new_places[b]) {
      change.aspects.emplace_back("position");
      change.notes.push_back(note_on_position(alignment, a, b));
    }
    if (!change.aspects.empty()) changes.push_back(std::move(change));
  }
  list_removed_before(alignment.before.size());
  return changes;
}

Alignment align_level(const Graph& before, const Graph& after, bool is_subgraph) {
  Alignment alignment = {Outline(before), Outline(after)};
  alignment.matching =
      match_nodes(alignment.before, alignment.after,
                  match_signature(alignment.before, alignment.after, !is_subgraph));
  alignment.changes = find_changes(alignment, is_subgraph);
  return alignment;
}

}  // namespace

const char* Change::verb() const {
  if (before == kNoItem) return "added";
  return after == kNoItem ? "removed" : "changed";
}

Alignment align(const Graph& before, const Graph& after) {
  return align_level(before, after, false);
}

ChangeCounts count_changes(const Alignment& alignment) {
  ChangeCounts counts;
  std::vector<const Alignment*> pending = {&alignment};
  while (!pending.empty()) {
    const Alignment* level = pending.back();
    pending.pop_back();
    for (const Change& change : level->changes) {
      if (change.before == kNoItem) {
        ++counts.added;
      } else {
        ++(change.after == kNoItem ? counts.removed : counts.changed);
      }
      for (const SubgraphChange& inner : change.subgraphs) pending.push_back(inner.alignment.get());
    }
  }
  return counts;
}

std::string summary(const Alignment& alignment) {
  const ChangeCounts counts = count_changes(alignment);
  std::vector<std::string> parts;
  if (counts.added > 0) parts.push_back(absl::StrCat(counts.added, " added"));
  if (counts.removed > 0) parts.push_back(absl::StrCat(counts.removed, " removed"));
  if (counts.changed > 0) parts.push_back(absl::StrCat(counts.changed, " changed"));
  return absl::StrJoin(parts, ", ");
}

}  // namespace plait::internal
