#include <gtest/gtest.h>

#include "plait/graph/core/sizes.h"
#include "plait/plait.h"
#include "plait/tests/support/arrays.h"
#include "plait/tests/support/status.h"

namespace plait::test {
namespace {

TEST(Dim, EqualExpressionsAreOneSize) {
  const Dim n("n", {.max = 64});
  const Dim t("t", {8, 512});
  EXPECT_EQ(((n + 1) * t).code(), (t + t * n).code());
  EXPECT_EQ((n * t * 6 / 3).code(), (2 * n * t).code());
  EXPECT_EQ((t - t + 4).code(), 4);
}

TEST(Dim, ComputesAsItsValuesDoAndStaysInItsBounds) {
  Random random(1);
  for (int trial = 0; trial < 500; ++trial) {
    const DimValues values = {{"n", random.below(8)}, {"t", 2 + random.below(9)}};
    std::vector<std::pair<Dim, int64_t>> pool = {
        {Dim("n", {0, 7}), values.at("n")}, {Dim("t", {2, 10}), values.at("t")}, {3, 3}};
    for (int step = 0; step < 5; ++step) {
      const auto [a, x] = pool[random.below(std::ssize(pool))];
      const auto [b, y] = pool[random.below(std::ssize(pool))];
      const int64_t k = 2 + random.below(3);
      const std::vector<std::pair<Dim, int64_t>> results = {
          {a + b, x + y},
          {a * k, x * k},
          {a / k, x / k},
          {a % k, x % k},
          {max(a - b, 0), std::max<int64_t>(x - y, 0)},
          {min(a, b), std::min(x, y)},
          {a * pool[0].first, x * pool[0].second}};
      const auto [size, value] = pool.emplace_back(results[random.below(std::ssize(results))]);
      ASSERT_EQ(size.with(values).code(), value) << size;
      ASSERT_LE(size.bounds().min, value) << size;
      ASSERT_GE(size.bounds().max, value) << size;
      if (!internal::is_increasing(size)) continue;
      for (const DimValues& more : {DimValues{{"n", 7}, {"t", values.at("t")}},
                                    DimValues{{"n", values.at("n")}, {"t", 10}}})
        ASSERT_LE(value, size.with(more).code()) << size;
    }
  }
}

TEST(Dim, AMinimumOfRisingSizesRises) {
  const Dim n("n", {0, 7});
  const Dim t("t", {2, 10});
  for (const Dim size : {min(t, 4), n * min(t, 4), min(n, t) * min(n + 1, 5)})
    EXPECT_TRUE(internal::is_increasing(size)) << size;
  for (const Dim size : {10 - t, t % 4, min(t, 10 - n), max(5 - t, 0), n * max(t, 8 - t)})
    EXPECT_FALSE(internal::is_increasing(size)) << size;
}

TEST(Dim, ABranchThatTheBoundsLeaveOpenNamesItsLine) {
  const auto halves_if = [](int64_t limit) {
    return capture([=](const Tensor& x) { return x.dim(0) > limit ? x / 2 : x; },
                   TensorType{f32, {Dim("t", {8, 512})}})
        .status();
  };
  EXPECT_TRUE(halves_if(7).ok());
  EXPECT_TRUE(fails_with(halves_if(100), {"dim_test.cc:"}));
}

TEST(Dim, IsNeverReadAsANumber) {
  EXPECT_TRUE(fails_with(
      capture([](const Tensor& x) { return x / x.size(0); }, TensorType{f32, {Dim("n")}}).status(),
      {"dim"}));
}

TEST(Dim, ANameHasOneSetOfBounds) {
  EXPECT_TRUE(fails_with(
      capture([](const Tensor& x, const Tensor& y) { return sum(x) + sum(y); },
              TensorType{f32, {Dim("n", {.max = 4})}}, TensorType{f32, {Dim("n", {.max = 5})}})
          .status(),
      {"'n'"}));
}

}  // namespace
}  // namespace plait::test
