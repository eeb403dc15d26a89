// Comparing arrays: `EXPECT_TRUE(is_close(actual, expected))`. Types must be equal, and NaN equals
// NaN. A failure shows the worst element.
#pragma once

#include <gtest/gtest.h>

#include <optional>

#include "plait/tests/support/arrays.h"

namespace plait::test {

// The largest finite magnitude, or 0 if there is none.
double largest_finite(const Array& array);

// The distance from 1 to the next number of a float type, and 0 for the other types.
double epsilon_of(DType dtype);

// How far results that are computed in `dtype` by two correct methods may differ, relative to the
// size of their terms. f32 and f64 allow for sums in another order and for the error of functions
// such as pow. Half types do all that in f32, so they allow only for a few roundings that fall the
// other way.
double tolerance_of(DType dtype);

struct Closeness {
  // The narrowest type on the way to the result, if that is narrower than the result's own.
  std::optional<DType> computed_in = std::nullopt;
  // The size of the terms, where they cancel to a much smaller result. The largest finite expected
  // element stands in for it if that is larger.
  double scale = 0;
};

// Integers and bools must be equal.
::testing::AssertionResult is_close(const Array& actual, const Array& expected,
                                    const Closeness& closeness = {});
::testing::AssertionResult is_close(const Arrays& actual, const Arrays& expected,
                                    const Closeness& closeness = {});

// Each element is within `absolute + relative * |expected|`.
::testing::AssertionResult is_within(const Array& actual, const Array& expected, double absolute,
                                     double relative = 0);

// Equal element for element. The sign of a zero does not count.
::testing::AssertionResult is_identical(const Array& actual, const Array& expected);
::testing::AssertionResult is_identical(const Arrays& actual, const Arrays& expected);

}  // namespace plait::test
