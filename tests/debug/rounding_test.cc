#include <gmock/gmock.h>

#include "plait/debug/checks/rounding.h"
#include "plait/debug/values/mismatch.h"
#include "plait/plait.h"
#include "plait/tests/debug/verdicts.h"
#include "plait/tests/support/arrays.h"
#include "plait/tests/support/backends.h"

namespace plait::test {
namespace {

using ::testing::HasSubstr;

class Rounding : public BackendTest {
 protected:
  static CheckOptions options() { return {{.device = device()}}; }

  const Arrays inputs_ = {random_array({f32, {33, 17}}, 1),
                          random_array({f32, {17, 17}}, 2, -0.4, 0.4)};
};

// Three layers, of which the second ends with `plant`.
Graph layers(const Arrays& inputs, const std::function<Tensor(Tensor)>& plant) {
  const auto model = [&](Tensor x, Tensor w) {
    for (int layer = 0; layer < 3; ++layer) {
      const NameScope scope("layer" + std::to_string(layer));
      x = tanh(matmul(x, w));
      if (layer == 1) x = plant(x);
    }
    return x;
  };
  return value_of(capture(model, named("x", inputs[0]), named("w", inputs[1])));
}

std::string first_ranked(const absl::StatusOr<CheckResult>& verdict) {
  const std::string& text = value_of(verdict).text + "";
  const size_t start = text.find('\n', text.find("share")) + 1;
  return text.substr(start, text.find('\n', start) - start);
}

TEST_P(Rounding, ACancellationOrAStrayHalfIsRankedFirst) {
  EXPECT_TRUE(
      passes(check_rounding(layers(inputs_, [](Tensor x) { return x; }), inputs_, options())));
  const auto cancelled =
      check_rounding(layers(inputs_, [](Tensor x) { return (x + 1e4) - 1e4; }), inputs_, options());
  EXPECT_TRUE(finds(cancelled, {"too much"}));
  EXPECT_THAT(first_ranked(cancelled),
              ::testing::ContainsRegex("100% +f32 .*add, .*rounding_test.cc.*in layer1"));
  const auto halved = check_rounding(
      layers(inputs_, [](Tensor x) { return cast(cast(x, bf16), f32); }), inputs_, options());
  EXPECT_TRUE(finds(halved, {"too much"}));
  EXPECT_THAT(first_ranked(halved), ::testing::ContainsRegex("100% +bf16 .*cast, .*in layer1"));
}

TEST_P(Rounding, AFaultUnderAutocastShowsInTheGradient) {
  const Graph graph = value_of(rewrite(layers(inputs_, [](Tensor x) { return (x + 300) - 300; }),
                                       "autocast(dtype=bf16) | sum | grad(wrt=w)"));
  const auto verdict = check_rounding(graph, inputs_, options());
  EXPECT_TRUE(finds(verdict, {"grad"}));
  EXPECT_THAT(first_ranked(verdict), HasSubstr("(add"));
}

TEST_P(Rounding, TheEstimateIsNearTheMeasuredError) {
  const Graph exact = layers(inputs_, [](Tensor x) { return x; });
  for (const DType dtype : {bf16, f16}) {
    const Graph lowered = value_of(autocast(exact, dtype));
    double squares = 0;
    for (const double error : internal::report_rounding(lowered, inputs_, options()).by_node)
      squares += error * error;
    const double measured =
        internal::relative_error(run_graph(lowered, inputs_)[0], run_graph(exact, inputs_)[0]);
    EXPECT_NEAR(std::sqrt(squares) / measured, 1, 0.25) << dtype;
  }
}

TEST_P(Rounding, AnOverflowAndAFaultInALoopAreNamed) {
  const auto overflow = [](Tensor x) { return cast(cast(x * 1e6, f16), f32) * 1e-6; };
  EXPECT_THAT(first_ranked(check_rounding(layers(inputs_, overflow), inputs_, options())),
              ::testing::ContainsRegex("inf +f16 .*cast"));
  const auto looped = [](Tensor x) {
    return scan(
               [](Tensor total, Tensor row) { return std::pair((total + row + 1e4) - 1e4, total); },
               zeros({17}), x)
        .second;
  };
  EXPECT_THAT(first_ranked(check_rounding(layers(inputs_, looped), inputs_, options())),
              HasSubstr("/body/"));
}

PLAIT_INSTANTIATE_ON_BACKENDS(Rounding);

}  // namespace
}  // namespace plait::test
