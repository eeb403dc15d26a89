// The type rules that subgraph_ops.def names.
#pragma once

#include <array>
#include <optional>

#include "plait/graph/type_rules/type_rules.h"

namespace plait::internal {

TypeRuleFunction call_type, composite_type, custom_vjp_type, custom_jvp_type, cond_type, scan_type,
    while_loop_type, barrier_type;

// In the order of CastClass.
inline constexpr std::array kCastClassNames = {"lower", "float32", "promote", "follow_first",
                                               "keep_traced"};

// A composite's attribute `cast_class`, which it may lack.
std::optional<CastClass> cast_class_of(const Attributes& attributes);
Attributes with_cast_class(const Attributes& attributes, CastClass cast_class);

}  // namespace plait::internal
