// For decompositions that take named sizes.
#pragma once

#include <limits>

#include "plait/trace/ops.h"
#include "plait/trace/ops/arguments.h"

namespace plait::internal {

// A count to divide floats by.
inline Scalar as_number(Dim count) {
  return count.is_named() ? Scalar(count.code()) : Scalar(static_cast<double>(count.code()));
}

// With the axes kept. Over a named size of 0 it is minus infinity.
inline Tensor largest_of(const Tensor& x, const Ints& axes) {
  return amax(never_empty(x, axes, -std::numeric_limits<double>::infinity()), axes,
              /*keep_axes=*/true);
}

}  // namespace plait::internal
