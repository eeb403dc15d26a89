#include "plait/rewrite/passes/pattern_matcher.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

namespace plait::internal {
namespace {

constexpr ValueId kUnmatched = -1;

// Every commutative node may double the orders to try.
constexpr int kMostOrders = 1024;

// The 2 in `x * 2` is the same float as the one in `x * 2.0`.
Attributes comparable_attributes(const Node& node) {
  const bool is_number = node.op == Op::literal || node.op == Op::full;
  if (!is_number || !is_float(node.attributes.dtype("dtype"))) return node.attributes;
  return node.attributes.with("value", node.attributes.scalar("value").to_double());
}

ValueId before_promotion(const LinkedGraph& graph, ValueId value) {
  return graph.is_promoted(value) ? graph.producer(value)->operands[0] : value;
}

// Which commutative nodes have their operands swapped, in the order in which they are met.
class Swaps {
 public:
  bool next() {
    if (used_ == choices_.size()) choices_.push_back(false);
    return choices_[used_++];
  }

  // Changes the last choice that has an alternative left. False if there is none.
  bool backtrack() {
    used_ = 0;
    while (!choices_.empty() && choices_.back()) choices_.pop_back();
    if (choices_.empty()) return false;
    choices_.back() = true;
    return true;
  }

 private:
  std::vector<bool> choices_;
  size_t used_ = 0;
};

// One attempt to match, with one order for each commutative node.
class Attempt {
 public:
  Attempt(const LinkedGraph& pattern, const LinkedGraph& graph, Likeness likeness, Swaps& swaps)
      : pattern_(pattern),
        graph_(graph),
        exact_(likeness == Likeness::exact),
        swaps_(swaps),
        image_(pattern.data().types.size(), kUnmatched) {}

  std::optional<Match> run(ValueId result) {
    pending_ = {{pattern_.data().outputs[0].value, result}};
    while (!pending_.empty()) {
      const auto [wanted, found] = pending_.back();
      pending_.pop_back();
      if (!match_value(wanted, found)) return std::nullopt;
    }
    for (const NamedValue& input : pattern_.data().inputs) {
      match_.inputs.push_back(image_[input.value]);
    }
    std::ranges::sort(match_.nodes);
    match_.nodes.erase(std::ranges::unique(match_.nodes).begin(), match_.nodes.end());
    return std::move(match_);
  }

 private:
  bool match_value(ValueId wanted, ValueId found) {
    if (image_[wanted] != kUnmatched) return image_[wanted] == found;
    image_[wanted] = found;
    if (exact_ && pattern_.data().types[wanted] != graph_.data().types[found]) return false;
    const Node* model = pattern_.producer(wanted);
    if (model == nullptr) return true;
    const Node* node = graph_.producer(found);
    if (node == nullptr || !is_like(*model, *node)) return false;
    if (wanted - model->results[0] != found - node->results[0]) return false;
    match_.nodes.push_back(graph_.producers[found]);
    add_operands(*model, *node);
    return true;
  }

  bool is_like(const Node& model, const Node& node) const {
    return model.op == node.op && model.operands.size() == node.operands.size() &&
           (!exact_ || comparable_attributes(model) == comparable_attributes(node));
  }

  void add_operands(const Node& model, const Node& node) {
    const bool swapped = info(node.op).has(Trait::commutative) && swaps_.next();
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const ValueId wanted = model.operands[i];
      const ValueId found = node.operands[swapped ? 1 - i : i];
      pending_.emplace_back(exact_ ? wanted : before_promotion(pattern_, wanted),
                            exact_ ? found : before_promotion(graph_, found));
    }
  }

  const LinkedGraph& pattern_;
  const LinkedGraph& graph_;
  bool exact_;
  Swaps& swaps_;
  ValueIds image_;  // the graph's value for each of the pattern's
  std::vector<std::pair<ValueId, ValueId>> pending_;
  Match match_;
};

}  // namespace

const Node* LinkedGraph::producer(ValueId value) const {
  return producers[value] == kNoNode ? nullptr : &data().nodes[producers[value]];
}

bool LinkedGraph::is_promoted(ValueId value) const {
  const Node* node = producer(value);
  return node != nullptr && node->op == Op::cast &&
         node->attributes.text("reason") == kPromotionCast;
}

bool find_match(const LinkedGraph& pattern, const LinkedGraph& graph, ValueId result,
                Likeness likeness, const std::function<bool(const Match&)>& accept) {
  Swaps swaps;
  for (int order = 0; order < kMostOrders; ++order) {
    const std::optional<Match> match = Attempt(pattern, graph, likeness, swaps).run(result);
    if (match && accept(*match)) return true;
    if (!swaps.backtrack()) break;
  }
  return false;
}

}  // namespace plait::internal
