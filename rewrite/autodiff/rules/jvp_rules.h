// The rules of forward mode: from the tangents of a node's operands to those of its results.
//
// A new op needs none. It gets one from its traits, its decomposition or its vjp rule.
#pragma once

#include <optional>
#include <vector>

#include "plait/graph/ir.h"
#include "plait/trace/trace.h"

namespace plait::internal {

inline constexpr const char* kJvp = "jvp";

// Empty for a symbolic zero.
using Tangent = std::optional<Tensor>;
using Tangents = std::vector<Tangent>;

// The node being differentiated. At least one operand has a tangent, of the operand's own type.
struct JvpSite {
  const Node& node;
  Tensors operands;
  Tensors results;
  Tangents tangents;                           // by operand
  std::vector<std::optional<double>> numbers;  // by operand: its value, if it is a literal
};

// Gives one tangent for each result, in the result's shape and any float type. A rule that has to
// compute the results again, as that of a loop, appends them, and they replace the node's own.
using JvpRule = Tangents (*)(const JvpSite&);

// Null if there is none, as for an op that `has_zero_derivative`.
JvpRule find_jvp_rule(Op op);

}  // namespace plait::internal
