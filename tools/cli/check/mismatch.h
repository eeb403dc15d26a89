// Whether an array is further from the reference's than rounding explains.
#pragma once

#include <optional>
#include <string>

#include "plait/graph/core/array.h"

namespace plait::internal::cli {

// The distance from 1 to the next number of a float type, and 0 for the other types.
double epsilon_of(DType dtype);
// Half types are computed in f32, so they allow only for a few roundings that fall the other way.
double tolerance_of(DType dtype);

// An element may be off by `relative` times the largest expected one, plus `absolute`.
struct Allowance {
  double relative = 0;
  double absolute = 0;
  // Takes the element itself for the largest, unless it is below 1. Otherwise a mask of -1e9 would
  // excuse anything.
  bool by_element = false;
};

// The worst element in words, if any is off. Integers must be equal, and NaN equals NaN.
std::optional<std::string> find_mismatch(const Array& actual, const Array& expected,
                                         const Allowance& allowance);

double largest_finite(const Array& array);

}  // namespace plait::internal::cli
