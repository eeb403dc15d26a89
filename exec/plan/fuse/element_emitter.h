// Instructions that compute one element of a value in a lowered graph. Views turn into index
// arithmetic, and whatever has no buffer is computed in place.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "plait/exec/plan/ir/def_use.h"
#include "plait/exec/plan/ir/kernel_builder.h"

namespace plait::internal {

struct StoredValue {
  int buffer = 0;
  Index layout;
};

// A lowered graph, and where its values are so far.
struct ValueTable : DefUse {
  explicit ValueTable(const GraphData& lowered) : DefUse(lowered), stored(lowered.types.size()) {}

  std::vector<std::optional<StoredValue>> stored;
  std::map<const Node*, int> index_check_sites;
};

// Whether each element of the result combines several terms: a reduction or `fold`.
bool is_reducing(const Node& node);
// The extents of the variables that such a node combines over.
Shape reduced_extents(const GraphData& graph, const Node& node);

// Here a load's or store's `argument` is a buffer of the plan.
class ElementEmitter {
 public:
  explicit ElementEmitter(const ValueTable& values) : values_(values) {}

  // Where `guard` is false, `indices` may be out of range and the result means nothing.
  // The depth of the recursion is bounded, because the planner stores large expressions.
  int element(ValueId value, const Indices& indices, int guard = kNoGuard);

  // As `element`, for a reducing node, with a reduce instruction over the `reduced` variables.
  int reduction(const Node& node, const Indices& indices, const Indices& reduced);

  // The indices in `node`'s first operand that a gather or scatter_add reaches from `indices`.
  Indices indexed(const Node& node, const Indices& indices, int guard);

  KernelBuilder& builder() { return builder_; }
  // The nodes whose work has been emitted.
  const std::vector<const Node*>& nodes() const { return nodes_; }

 private:
  int compute(ValueId value, const Indices& indices, int guard);
  int broadcast_element(ValueId value, const Indices& indices, int guard);
  int elementwise(const Node& node, const Indices& indices, int guard);
  int random_word(const Node& node, Indices indices, int guard);
  int padded(const Node& node, const Indices& indices, int guard);
  int concatenated(const Node& node, const Indices& indices, int guard);
  int unrolled_reduction(const Node& node, const Indices& indices, int guard);
  int term(const Node& node, const Indices& indices, const Indices& reduced, int guard);
  int fold_term(const Node& node, const Indices& indices, const Indices& reduced, int guard);
  // The element where `inner`, a narrowing of `guard`, holds, and `otherwise` elsewhere.
  int element_or(ValueId value, const Indices& indices, int guard, int inner, int otherwise);

  const ValueTable& values_;
  KernelBuilder builder_;
  std::map<std::tuple<ValueId, Indices, int>, int> emitted_;
  std::vector<const Node*> nodes_;
};

}  // namespace plait::internal
