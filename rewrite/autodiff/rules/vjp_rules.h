// The derivative rules: from the cotangents of a node's results to those of its operands.
//
// A rule may give a cotangent in any float type and, for an elementwise op, in the result's shape:
// the sweep sums and casts it. A later autocast may turn a rule's f32 operands into halves, so
// rules use plain numbers rather than typed constants, and `widened` where halves would not do.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "plait/graph/ir.h"
#include "plait/trace/trace.h"

namespace plait::internal {

// Empty for a symbolic zero.
using Cotangent = std::optional<Tensor>;
using Cotangents = std::vector<Cotangent>;

// The node being differentiated.
struct VjpSite {
  const Node& node;
  Tensors operands = {};
  std::vector<bool> needed = {};                    // by operand: whether its cotangent is wanted
  std::vector<std::optional<double>> numbers = {};  // by operand: its value, if it is a literal
  Cotangents cotangents = {};                       // by result
  Tensors results = {};
  NodeId id = kNoNode;  // of the node's copy in the current trace

  // For formulas: y = op(a, b), and g is the cotangent of y.
  Tensor a = {};
  Tensor b = {};
  Tensor y = {};
  Tensor g = {};

  const Ints& ints(const char* attribute) const { return node.attributes.ints(attribute); }
};

// Gives one cotangent for each operand.
using VjpRule = std::function<Cotangents(const VjpSite&)>;

// Whether the op's results are constant wherever they have a derivative. Such an op has no rule.
inline bool has_zero_derivative(Op op) { return info(op).has(Trait::flat); }
// Whether its cotangent is mostly zeros. Such an op has CotangentSum::add_sparse for a rule.
inline bool has_sparse_cotangent(Op op) { return op == Op::slice || op == Op::gather; }
// Null if there is none.
const VjpRule* find_vjp_rule(Op op);
// Whether grad can handle the op, in any of these ways.
bool has_vjp_rule(Op op);

// The rest is for the files that define rules.

using Site = const VjpSite&;
using VjpTable = std::map<Op, VjpRule>;

VjpTable elementwise_vjp_rules();
VjpTable linear_vjp_rules();
VjpTable reduction_vjp_rules();
VjpTable contraction_vjp_rules();
VjpTable linalg_vjp_rules();
VjpTable composite_vjp_rules();
VjpTable subgraph_vjp_rules();
// For a composite that is in none of those.
VjpRule decomposition_vjp_rule(const OpInfo& op);

// Gives one operand's cotangent. Null for an operand that has none.
using Partial = std::function<Cotangent(Site)>;

// A rule that calls only the partials that are needed.
VjpRule partials(Partial first, Partial second = nullptr, Partial third = nullptr);

// Undoes a broadcast from `shape`.
Tensor sum_to_shape(const Tensor& x, const Shape& shape);

// Recorded even where it changes nothing, so that it still holds after autocast.
Tensor rule_cast(const Tensor& x, DType dtype);
// `x` as f32 or wider.
Tensor widened(const Tensor& x);

}  // namespace plait::internal
