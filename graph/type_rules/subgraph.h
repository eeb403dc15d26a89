// The cast class of a user's composite, as an attribute.
#pragma once

#include <array>
#include <optional>

#include "plait/graph/type_rules/type_rules.h"

namespace plait::internal {

// In the order of CastClass.
inline constexpr std::array kCastClassNames = {"lower",        "float32",     "promote",
                                               "follow_first", "keep_traced", "float16"};

// A composite's attribute `cast_class`, which it may lack.
std::optional<CastClass> cast_class_of(const Attributes& attributes);
Attributes with_cast_class(const Attributes& attributes, CastClass cast_class);

}  // namespace plait::internal
