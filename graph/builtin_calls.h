#pragma once

#include <string_view>

namespace plait::internal {

// The planner lowers some ops to custom calls of Plait's own kernels, which trust their types. So
// neither a user nor a file may name one.
inline constexpr std::string_view kBuiltinPrefix = "plait.";

}  // namespace plait::internal
