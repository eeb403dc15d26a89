// What the back ends must agree on about the ops of linalg_ops.def.
#pragma once

namespace plait::internal {

// Of a vector's largest magnitude. The first element that reaches it gives the vector's sign. At 1,
// rounding would decide between equal elements.
inline constexpr double kLeadingShare = 0.9;

}  // namespace plait::internal
