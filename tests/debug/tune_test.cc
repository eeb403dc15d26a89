#include <gmock/gmock.h>

#include "plait/debug/values/mismatch.h"
#include "plait/plait.h"
#include "plait/tests/support/arrays.h"
#include "plait/tests/support/backends.h"

namespace plait::test {
namespace {

using Overrides = std::map<std::string, CastClass>;

// The types that the matmuls run in, by scope.
std::map<std::string, DType> matmul_types(const Graph& graph) {
  std::map<std::string, DType> types;
  for (const NodeView& node : GraphView(graph).nodes()) {
    if (node.is("dot_general")) types[node.scope()] = node.results()[0].type().dtype;
  }
  return types;
}

Tensor nested(Tensor x) {
  const auto square_in = [](const char* name, Tensor a) {
    const NameScope scope(name);
    return matmul(a, a);
  };
  x = square_in("first", x);
  const NameScope scope("block");
  x = matmul(x, x);
  return square_in("inner", square_in("in", x));
}

TEST(Policy, AnInnerScopeWinsInGraphsAndFunctionsAlike) {
  const AutocastOptions options = {
      .dtype = bf16,
      .policy = {{{"block:*", CastClass::float32}, {"block/in:dot_general", CastClass::float16}}}};
  const std::map<std::string, DType> expected = {
      {"first", bf16}, {"block", f32}, {"block/in", f16}, {"block/inner", f32}};
  const TensorType x{f32, {2, 2}};
  EXPECT_EQ(matmul_types(value_of(autocast(value_of(capture(nested, x)), options))), expected);
  EXPECT_EQ(matmul_types(value_of(capture(autocast(nested, options), x))), expected);
  EXPECT_EQ(
      matmul_types(value_of(capture(autocast(vmap(nested), options), TensorType{f32, {3, 2, 2}}))),
      expected);
}

TEST(Policy, ALineWinsOverAScopeAndAPlaceThatIsGoneIsAnError) {
  const Graph graph = value_of(capture(nested, TensorType{f32, {2, 2}}));
  const std::string line = "tune_test.cc:" + std::to_string(GraphView(graph).nodes()[1].line());
  const Overrides overrides = {{line + ":dot_general", CastClass::lower},
                               {"block:*", CastClass::float32}};
  EXPECT_EQ(matmul_types(value_of(autocast(graph, {.policy = {overrides}})))["block"], f16);
  EXPECT_TRUE(fails_with(rewrite(graph, "autocast(policy={\"block.in:*\": float32})").status(),
                         {"Did you mean 'block/in'"}));
  EXPECT_TRUE(fails_with(rewrite(graph, "autocast(policy={\"block:matmul\": float32})").status(),
                         {"1:18", "not an op"}));
}

TEST(Policy, AFileKeepsEveryOptionAndAnyName) {
  const AutocastOptions options = {
      bf16,
      false,
      {{{"a \"b\"\n#:c:exp", CastClass::float16}, {"sum", CastClass::promote}}},
      true,
      true};
  const std::string path = ::testing::TempDir() + "/policy.txt";
  require_ok(save_policy(options, path));
  const AutocastOptions loaded = value_of(load_policy(path));
  EXPECT_EQ(loaded.policy, options.policy);
  EXPECT_EQ(
      std::tie(loaded.dtype, loaded.enabled, loaded.always_first, loaded.restore_output_types),
      std::tuple(bf16, false, true, true));
  EXPECT_EQ(
      value_of(parse_policy("\xef\xbb\xbf# saved on Windows\r\nautocast(dtype=bf16)\r\n")).dtype,
      bf16);
  EXPECT_TRUE(
      fails_with(parse_policy("autocast | grad").status(), {"1:10", "the end of the policy"}));
}

class Tune : public BackendTest {
 protected:
  // The layer "touchy" subtracts two products that are nearly equal.
  static Graph model(double scale = 1) {
    const auto loss = [=](Tensor w, Tensor x) {
      for (const std::string name : {"touchy", "a", "touchy/b", "c"}) {
        const NameScope scope(name);
        x = name == "touchy" ? matmul((x + 60) * scale, w) / scale - sum(w, 0) * 60
                             : tanh(matmul(x, w));
      }
      return mean(square(x));
    };
    return value_of(capture(loss, named("w", sample(0)[0]), named("x", sample(0)[1])));
  }
  static Arrays sample(uint64_t seed) {
    return {random_array({f32, {37, 37}}, 0, -0.3, 0.3), random_array({f32, {19, 37}}, seed + 1)};
  }
  static TuneOptions options(double tolerance) {
    return {.tolerance = tolerance, .then = "grad", .compile = {.device = device()}};
  }
  static double unseen_error(const Graph& graph, const AutocastOptions& policy) {
    const auto gradient = [](const Graph& of) {
      return run_graph(value_of(grad(of)), sample(99))[0];
    };
    return internal::relative_error(gradient(value_of(autocast(graph, policy))), gradient(graph));
  }

  const std::vector<Arrays> samples_ = {sample(1), sample(2)};
};

TEST_P(Tune, RaisesOnlyWhatTheToleranceNeeds) {
  TuneOptions only_f32 = options(0.03);
  only_f32.allow_f16 = false;
  const TuneResult result = value_of(tune(model(), samples_, only_f32));
  EXPECT_EQ(result.ranking[0].key, "touchy:dot_general");
  EXPECT_GT(result.curve.front().error, 0.03);
  EXPECT_EQ(matmul_types(value_of(autocast(model(), result.chosen.autocast))),
            (std::map<std::string, DType>{
                {"a", bf16}, {"touchy", f32}, {"touchy/b", bf16}, {"c", bf16}}));
  EXPECT_LT(unseen_error(model(), result.chosen.autocast), 0.03);
  EXPECT_EQ(value_of(tune(model(), samples_, options(10))).chosen.autocast.policy.overrides,
            Overrides());
}

TEST_P(Tune, EveryToleranceIsMetOnAnUnseenInput) {
  for (const double tolerance : {0.1, 1e-2, 2e-3, 1e-5}) {
    const TuneResult result = value_of(tune(model(), samples_, options(tolerance)));
    EXPECT_LE(result.chosen.error, tolerance / 2);
    EXPECT_LT(unseen_error(model(), value_of(parse_policy(to_text(result.chosen.autocast)))),
              tolerance);
  }
}

TEST_P(Tune, F16IsChosenOnlyFarFromItsLimit) {
  const auto touchy_type = [&](double scale) {
    const TuneResult result = value_of(tune(model(scale), samples_, options(0.25)));
    return matmul_types(value_of(autocast(model(scale), result.chosen.autocast)))["touchy"];
  };
  EXPECT_EQ(touchy_type(1), f16);
  EXPECT_EQ(touchy_type(150), f32);
}

TEST_P(Tune, BadArgumentsAreErrors) {
  const auto fault = [&](const TuneOptions& given) {
    return tune(model(), samples_, given).status();
  };
  EXPECT_TRUE(fails_with(fault({.tolerance = 0}), {"above 0"}));
  EXPECT_TRUE(fails_with(fault({.then = "jvp"}), {"keep the inputs"}));
  EXPECT_TRUE(fails_with(fault({.then = "grad", .outputs = {"grads"}}), {"Did you mean 'grad'"}));
  EXPECT_TRUE(fails_with(tune(model(), {}).status(), {"no sample"}));
  EXPECT_TRUE(fails_with(tune(model(), {{sample(0)[0]}}).status(), {"2 input(s)"}));
  EXPECT_TRUE(fails_with(
      tune(model(), {{sample(0)[0], filled_array({f32, {19, 37}}, NAN)}}).status(), {"NaN"}));
}

PLAIT_INSTANTIATE_ON_BACKENDS(Tune);

}  // namespace
}  // namespace plait::test
