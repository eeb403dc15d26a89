#include "plait/exec/plan/ir/index.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "plait/exec/plan/ir/layout.h"
#include "plait/tests/support/arrays.h"

namespace plait::internal {
namespace {

// An Index beside its value at every point of a grid of two variables.
struct Tabulated {
  Index index;
  Ints values;
};

Ints tabulate(const Index& index, const Shape& extents) {
  Ints values;
  for (int64_t point = 0; point < product(extents); ++point) {
    values.push_back(index.evaluate(
        [&](const Digit& leaf) { return leaf.id == 0 ? point / extents[1] : point % extents[1]; }));
  }
  return values;
}

Tabulated random_step(const std::vector<Tabulated>& pool, test::Random& random) {
  Tabulated result = pool[random.below(std::ssize(pool))];
  const Tabulated& other = pool[random.below(std::ssize(pool))];
  const int64_t number = 1 + random.below(12);
  const int64_t largest = std::ranges::max(result.values);
  const auto apply = [&](const auto& fn) {
    result.index = fn(result.index, other.index);
    for (size_t i = 0; i < result.values.size(); ++i) {
      result.values[i] = fn(result.values[i], other.values[i]);
    }
  };
  switch (random.below(5)) {
    case 0:
      apply([&](const auto& a, const auto& b) { return a * number + b; });
      break;
    case 1:
      apply([&](const auto& a, const auto&) { return a / number; });
      break;
    case 2:
      apply([&](const auto& a, const auto&) { return a % number; });
      break;
    case 3:
      apply([&](const auto& a, const auto&) { return a * -1 + largest; });
      break;
    default:
      apply([&](const auto& a, const auto&) { return a + number; });
  }
  return result;
}

TEST(Index, AgreesWithIntegerArithmetic) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    test::Random random(seed);
    const Shape extents = {1 + random.below(24), 1 + random.below(24)};
    std::vector<Tabulated> pool;
    for (const Index& variable : axis_variables(extents)) {
      pool.push_back({variable, tabulate(variable, extents)});
    }
    for (int step = 0; step < 12; ++step) {
      pool.push_back(random_step(pool, random));
      const auto& [index, values] = pool.back();
      ASSERT_EQ(tabulate(index, extents), values) << "seed " << seed << ": " << to_string(index);
      ASSERT_LE(index.min(), std::ranges::min(values));
      ASSERT_GE(index.max(), std::ranges::max(values));
      ASSERT_EQ(tabulate(index.substitute(axis_variables(extents)), extents), values);
    }
  }
}

TEST(Index, ReshapingThereAndBackLeavesNoDivision) {
  const Shape shape = {6, 35};
  const Shape other = {14, 3, 5};
  const Index position = flatten_index(axis_variables(shape), shape);
  EXPECT_EQ(flatten_index(unflatten_index(position, other), other), position);
  EXPECT_EQ(unflatten_index(position, shape), axis_variables(shape));
}

TEST(Layout, InvertingADenseLayoutFindsTheVariables) {
  const Shape shape = {2, 6, 5};
  const Index layout = dense_layout(shape, {2, 0, 1});
  ASSERT_TRUE(is_dense(layout, shape));
  EXPECT_EQ(strides_of(layout, 3), (Ints{6, 1, 12}));
  EXPECT_EQ(invert(layout, 3, layout), axis_variables(shape));
}

TEST(Layout, GapsOverlapsAndBroadcastsAreNotDense) {
  const Shape shape = {4, 6};
  const Indices at = axis_variables(shape);
  EXPECT_FALSE(is_dense(at[0] * 7 + at[1], shape));
  EXPECT_FALSE(is_dense(at[0] * 5 + at[1], shape));
  EXPECT_FALSE(is_dense(at[1], shape));
  EXPECT_FALSE(is_dense(at[0] * 6 + at[1] + 1, shape));
}

}  // namespace
}  // namespace plait::internal
