// Whether an array is further from the reference's than rounding explains.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "plait/graph/core/array.h"

namespace plait::internal {

// The distance from 1 to the next number of a float type, and 0 for the other types.
double epsilon_of(DType dtype);
// Half types are computed in f32, so they allow only for a few roundings that fall the other way.
double tolerance_of(DType dtype);

// Fails on one that is negative or not finite.
void check_tolerance(std::optional<double> tolerance);

enum class Scale : uint8_t {
  largest,  // of the expected elements
  // The element, but no less than 1 or the largest. So a mask of -1e9 does not excuse anything.
  element_or_one,
  element,
};

// An element may be off by `relative` times the scale, plus `absolute`.
struct Allowance {
  double relative = 0;
  double absolute = 0;
  Scale scale = Scale::largest;
};

// The worst element in words, if any is off. Integers must be equal, and NaN equals NaN.
std::optional<std::string> find_mismatch(const Array& actual, const Array& expected,
                                         const Allowance& allowance);

double largest_finite(const Array& array);

// In the Euclidean norm, over the elements that are finite in both.
double relative_error(const Array& actual, const Array& expected);

}  // namespace plait::internal
