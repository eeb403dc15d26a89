#include <gmock/gmock.h>

#include "plait/plait.h"
#include "plait/tests/debug/verdicts.h"
#include "plait/tests/support/arrays.h"
#include "plait/tests/support/backends.h"

namespace plait::test {
namespace {

using ::testing::ElementsAre;

std::vector<std::string> ops_of(const Graph& graph) {
  std::vector<std::string> ops;
  for (const NodeView& node : GraphView(graph).nodes()) {
    if (!node.operands().empty()) ops.push_back(node.op());
  }
  return ops;
}

// Forty layers, of which one ends with `plant`.
FailingCase deep(const std::function<Tensor(Tensor)>& plant,
                 const std::string& passes = "simplify") {
  const Arrays inputs = {random_array({f32, {7, 13}}, 1), random_array({f32, {13, 13}}, 2)};
  const auto model = [&](Tensor x, Tensor w) {
    for (int layer = 0; layer < 40; ++layer) {
      const NameScope scope("layer" + std::to_string(layer));
      x = tanh(matmul(x, w)) + x * 0.5;
      if (layer == 27) x = plant(x);
    }
    return sum(x);
  };
  return {value_of(rewrite(value_of(capture(model, inputs[0], inputs[1])), passes)), inputs};
}

class Minimize : public BackendTest {
 protected:
  static FailingCase smallest_nan(const FailingCase& failing) {
    return value_of(minimize_nan(failing, {.device = device()}));
  }
};

TEST_P(Minimize, ANanComesDownToOneNodeAndOneElement) {
  const FailingCase small = smallest_nan(deep([](Tensor x) { return sqrt(x + 1); }));
  EXPECT_THAT(ops_of(small.graph), ElementsAre("sqrt"));
  EXPECT_THAT(values_of(small.inputs.at(0)), ElementsAre(::testing::Lt(0)));
  EXPECT_TRUE(finds(check_nan(small.graph, small.inputs), {"minimize_test.cc:", "in layer27"}));
}

TEST_P(Minimize, TheInfinityBehindANanIsKept) {
  const FailingCase small = smallest_nan(deep([](Tensor x) { return sin(exp(x * 100)); }));
  EXPECT_THAT(ops_of(small.graph), ElementsAre("exp", "sin"));
}

TEST_P(Minimize, ItReachesIntoCallsAndTheBackwardPass) {
  EXPECT_THAT(
      ops_of(smallest_nan(deep(checkpoint([](Tensor x) { return cos(log(sin(x))); }))).graph),
      ElementsAre("log"));
  const FailingCase backward =
      smallest_nan(deep([](Tensor x) { return x + sqrt(relu(x) * x); }, "grad"));
  EXPECT_LE(ops_of(backward.graph).size(), 3);
  EXPECT_TRUE(finds(check_nan(backward.graph, backward.inputs), {"in layer27"}));
}

TEST_P(Minimize, AUsersTestDecidesAndItsErrorEndsTheSearch) {
  const FailingCase whole = deep([](Tensor x) { return cos(erf(x) + 1); });
  const auto has_both = [](const Graph& graph, const Arrays&) {
    return std::ranges::count(ops_of(graph), "erf") + std::ranges::count(ops_of(graph), "cos") == 2;
  };
  const CompileOptions options = {.device = device()};
  EXPECT_THAT(ops_of(value_of(minimize(whole, has_both, options)).graph),
              ElementsAre("erf", "cos"));
  const auto breaks = [](const Graph&, const Arrays&) -> absl::StatusOr<bool> {
    return absl::InternalError("my own");
  };
  EXPECT_TRUE(fails_with(minimize(whole, breaks, options).status(), {"my own"}));
  EXPECT_TRUE(fails_with(minimize_nan(whole, options).status(), {"no output has a NaN"}));
  EXPECT_TRUE(fails_with(
      minimize_nan({whole.graph, {filled_array({f32, {7, 13}}, NAN), whole.inputs[1]}}, options)
          .status(),
      {"already"}));
}

TEST_P(Minimize, AMismatchComesDownToTheNodeThatRoundsDifferently) {
  if (device() == reference()) GTEST_SKIP() << "it is what the others are held to";
  // In f32 the small terms are lost, where the reference sums in f64.
  const auto plant = [](Tensor x) {
    return x + matmul(concat({abs(x) * 1e9, x, abs(x) * -1e9}, 1),
                      constant(filled_array({f32, {39, 13}}, 0.7)));
  };
  const FailingCase small = value_of(minimize_mismatch(deep(plant), {{.device = device()}, 1e-3}));
  EXPECT_THAT(ops_of(small.graph), ElementsAre("dot_general"));
}

PLAIT_INSTANTIATE_ON_BACKENDS(Minimize);

}  // namespace
}  // namespace plait::test
