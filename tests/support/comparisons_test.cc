// Every other test is only as strict as these comparisons.
#include <gtest/gtest.h>

#include <limits>

#include "plait/tests/support/closeness.h"
#include "plait/tests/support/graphs.h"
#include "plait/tests/support/status.h"
#include "plait/trace/capture.h"
#include "plait/trace/ops.h"

namespace plait::test {
namespace {

TEST(Closeness, AllowsOneRoundingButNotMany) {
  for (const DType dtype : {f64, f32, f16, bf16}) {
    const Array one = filled_array({dtype, {2}}, 1);
    const Array next = make_array(one.type(), {1, 1 + epsilon_of(dtype)});
    EXPECT_TRUE(is_close(next, one));
    EXPECT_FALSE(is_identical(next, one));
    EXPECT_FALSE(is_close(make_array(one.type(), {1, 1 + 2 * tolerance_of(dtype)}), one));
  }
}

TEST(Closeness, SeesNanInfinityTypesAndLastBits) {
  const TensorType pair = {f32, {2}};
  const Array nan = filled_array(pair, std::numeric_limits<double>::quiet_NaN());
  const double infinity = std::numeric_limits<double>::infinity();
  EXPECT_TRUE(is_close(nan, nan));
  EXPECT_FALSE(is_close(nan, filled_array(pair, 1)));
  EXPECT_FALSE(is_close(make_array(pair, {infinity, 2}), make_array(pair, {infinity, 1})));
  EXPECT_FALSE(is_close(filled_array({f16, {2}}, 1), filled_array(pair, 1)));
  const auto large = [](int64_t extra) {
    return value_of(Array::from_values({i64, {}}, std::vector{(int64_t{1} << 60) + extra}));
  };
  EXPECT_FALSE(is_close(large(0), large(1)));
}

Graph graph_of(Tensor (*fn)(const Tensor&)) {
  return value_of(capture(fn, TensorType{f32, {2, 2}}));
}

TEST(Sameness, MovesCastsOnlyAcrossViews) {
  constexpr Sameness kLoose = Sameness::up_to_casts_around_views;
  const Graph cast_first = graph_of([](const Tensor& x) { return flip(cast(x, f16), 0); });
  const Graph cast_last = graph_of([](const Tensor& x) { return cast(flip(x, 0), f16); });
  const Graph other_axis = graph_of([](const Tensor& x) { return cast(flip(x, 1), f16); });
  EXPECT_FALSE(is_same_graph(cast_first, cast_last));
  EXPECT_TRUE(is_same_graph(cast_first, cast_last, kLoose));
  EXPECT_FALSE(is_same_graph(cast_first, other_axis, kLoose));
  EXPECT_FALSE(is_same_graph(graph_of([](const Tensor& x) { return exp(cast(x, f16)); }),
                             graph_of([](const Tensor& x) { return cast(exp(x), f16); }), kLoose));
}

}  // namespace
}  // namespace plait::test
