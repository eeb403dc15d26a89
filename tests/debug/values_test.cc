#include <gmock/gmock.h>

#include <numeric>

#include "plait/golden.h"
#include "plait/plait.h"
#include "plait/tests/debug/verdicts.h"
#include "plait/tests/support/arrays.h"

namespace plait::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

TEST(Print, ShowsEveryRankAndType) {
  EXPECT_EQ(to_text(make_array({f32, {}}, {0.1})), "f32[] 0.1");
  EXPECT_EQ(to_text(make_array({boolean, {2}}, {1, 0})), "bool[2] [true, false]");
  EXPECT_EQ(to_text(make_array({bf16, {3}}, {NAN, -INFINITY, 1.5})), "bf16[3] [nan, -inf, 1.5]");
  EXPECT_EQ(to_text(make_array({i64, {2, 0}}, {})), "i64[2,0] []");
  EXPECT_EQ(to_text(make_array({i32, {2, 1, 2}}, {1, -20, 3, 4})),
            "i32[2,1,2]\n[[[  1, -20]],\n\n [[  3,   4]]]");
  EXPECT_EQ(::testing::PrintToString(make_array({u8, {1}}, {200})), "u8[1] [200]");
}

TEST(Print, ALargeArrayShowsItsEdgesAndWhatIsHidden) {
  std::vector<double> values(15);
  std::iota(values.begin(), values.end(), 0);
  values[7] = NAN;
  EXPECT_EQ(to_text(make_array({f32, {3, 5}}, values), {.max_elements = 10, .edge = 1}),
            "f32[3,5]\n[[ 0, ...,  4],\n ...,\n [10, ..., 14]]\nmin 0, mean 7, max 14, 1 NaN");
}

TEST(Print, AnArrayThatWasMovedFromSaysSo) {
  Array array = filled_array({f32, {2}}, 1);
  const Array other = std::move(array);
  EXPECT_THAT(to_text(array), HasSubstr("cannot be read"));  // NOLINT(bugprone-use-after-move)
}

Array floats(const std::vector<double>& values, DType dtype = f32) {
  return make_array({dtype, {std::ssize(values)}}, values);
}

TEST(Compare, TheDefaultGoesByTheNarrowerType) {
  EXPECT_TRUE(passes(compare(floats({1, 2.00001}), floats({1, 2}))));
  EXPECT_TRUE(finds(compare(floats({1, 2.001}), floats({1, 2})),
                    {"Element [1] is 2.001, not 2", "1 of 2"}));
  EXPECT_TRUE(passes(compare(floats({1, 2.01}, bf16), floats({1, 2}, f64))));
}

TEST(Compare, NeitherAMaskNorASmallScaleExcusesAnError) {
  EXPECT_TRUE(finds(compare(floats({-1e9, 2.5}), floats({-1e9, 2})), {"Element [1]"}));
  EXPECT_TRUE(finds(compare(floats({2e-9}), floats({1e-9})), {"Element [0]"}));
  EXPECT_TRUE(
      finds(compare(floats({INFINITY, 1}), floats({3e38, 1}), {.relative = 1e9}), {"is inf"}));
  EXPECT_TRUE(finds(compare(floats({NAN}), floats({0}), {.absolute = 1e30}), {"is nan"}));
  EXPECT_TRUE(passes(compare(floats({NAN, -INFINITY}), floats({NAN, -INFINITY}), {0, 0})));
}

TEST(Compare, AGivenToleranceIsByElement) {
  EXPECT_TRUE(passes(compare(floats({101, 0.5}), floats({100, 0}), {0.01, 0.5})));
  EXPECT_TRUE(
      finds(compare(floats({101, 0.5}), floats({100, 0}), {.relative = 0.1}), {"Element [1]"}));
  EXPECT_TRUE(fails_with(compare(floats({1}), floats({1}), {.relative = -1}).status(), {"from 0"}));
}

TEST(Compare, TypesAndNamesCount) {
  EXPECT_TRUE(finds(compare(floats({1}), make_array({f32, {}}, {1})), {"f32[1], not f32[]"}));
  EXPECT_TRUE(finds(compare(floats({1}, i32), floats({1})), {"i32[1], not f32[1]"}));
  EXPECT_TRUE(finds(compare(floats({1}, f16), floats({1}), {0, 0}), {"f16[1], not f32[1]"}));
  const auto large = [](int64_t more) {
    return value_of(Array::from_values({i64, {}}, std::vector{(int64_t{1} << 60) + more}));
  };
  EXPECT_TRUE(finds(compare(large(1), large(0), {.relative = 0.5}), {"1 of 1"}));
  using Named = std::map<std::string, Array>;
  EXPECT_TRUE(finds(compare(Named{{"a", floats({1})}, {"b", floats({1})}},
                            Named{{"b", floats({1})}, {"c", floats({1})}}),
                    {"a: It is not expected", "c: It is missing", "2 of 3 arrays differ"}));
}

TEST(ValueMatcher, ExplainsTheWorstElement) {
  EXPECT_THAT(floats({1, 2.001}), matches_values(floats({1, 2}), {.relative = 1e-3}));
  EXPECT_THAT(floats({1, 2.001}), Not(matches_values(floats({1, 2}))));
  ::testing::StringMatchResultListener listener;
  ::testing::ExplainMatchResult(matches_values(floats({1, 2})), floats({1, 3}), &listener);
  EXPECT_THAT(listener.str(), HasSubstr("Element [1] is 3, not 2"));
}

}  // namespace
}  // namespace plait::test
