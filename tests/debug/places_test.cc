// Errors, reports and profiles name scopes and parameters.
#include <gmock/gmock.h>

#include "plait/debug/profile.h"
#include "plait/plait.h"
#include "plait/tests/debug/verdicts.h"
#include "plait/tests/support/arrays.h"
#include "plait/tests/support/backends.h"

namespace plait::test {
namespace {

using ::testing::HasSubstr;

using Parameters = std::map<std::string, Tensor>;
using ::testing::Contains;
using ::testing::Key;

Tensor dense(const Parameters& params, const std::string& name, const Tensor& x) {
  const NameScope scope(name);
  return matmul(x, transpose(params.at(name), {1, 0}));
}

Tensor model(const Parameters& params, Tensor x) {
  const NameScope scope("block");
  return sum(dense(params, "down", dense(params, "up", x)));
}

TEST(Errors, NameTheScopeAndTheParameterOfASharedHelper) {
  const std::map<std::string, TensorType> wrong = {{"up", {f32, {4, 3}}}, {"down", {f32, {3, 5}}}};
  const auto params = named("params", wrong);
  const TensorType x{f32, {2, 3}};
  EXPECT_TRUE(fails_with(capture(model, params, x).status(),
                         {"places_test.cc:", ", in block/down: matmul: ", "reads params.down."}));
  const auto step = [](const Parameters& p, Tensor a) {
    const NameScope scope("step");
    return grad(checkpoint(model))(p, a);
  };
  EXPECT_TRUE(fails_with(capture(step, params, x).status(), {", in step/block/down: matmul: "}));
}

TEST(Errors, OfARunAndOfACheckNameThemToo) {
  const auto lookup = [](Tensor table, Tensor ids) {
    const NameScope scope("embed");
    return take(table, 0, ids);
  };
  const Arrays inputs = {filled_array({f32, {2}}, 0), filled_array({i64, {1}}, 5)};
  const Program program =
      value_of(compile(value_of(capture(lookup, inputs[0], inputs[1])), {.device = cpu()}));
  EXPECT_TRUE(fails_with(program.run(inputs).status(), {", in embed: "}));

  const std::map<std::string, Array> params = {{"down", filled_array({f32, {1, 1}}, 3e38)},
                                               {"up", filled_array({f32, {1, 1}}, 2)}};
  const Array x = filled_array({f32, {1, 1}}, 1);
  EXPECT_TRUE(finds(check_nan(value_of(capture(model, named("params", params), x)),
                              {params.at("down"), params.at("up"), x}),
                    {"in block/down, of params.down)"}));
}

Tensor activated(Tensor x) { return sum(exp(tanh(x + 1)) + tanh(x)); }

TEST(PassReports, CountMatchesAndWarnOfADerivativeThatStays) {
  const Pass to_sine =
      node_pass("to_sine", [](const NodeView& node, const std::vector<Tensor>& in) {
        return node.is("tanh") ? std::vector{sin(in[0])} : std::vector<Tensor>{};
      });
  const Pass no_shift = pattern_pass(
      "no_shift", [](Tensor z) { return z + 1; }, [](Tensor z) { return z * 2; }, TensorType{});
  const auto reports_of = [&](const std::string& text) {
    std::vector<PassReport> reports;
    value_of(value_of(Pipeline::parse(text, {to_sine, no_shift}))(
        value_of(capture(activated, TensorType{f32, {3}})), {}, &reports));
    return reports;
  };
  const std::vector<PassReport> before = reports_of("to_sine | to_sine | grad");
  EXPECT_EQ(before[0].matches, 2);
  EXPECT_EQ(before[1].matches, 0);
  EXPECT_EQ(before[2].matches, std::nullopt);
  EXPECT_TRUE(before[0].warnings.empty());
  EXPECT_THAT(reports_of("grad | to_sine")[1].warnings,
              Contains(HasSubstr("replaced tanh, whose derivative stays")));
  // The rule of add records no node.
  EXPECT_THAT(reports_of("grad | no_shift")[1].warnings, Contains(HasSubstr("replaced add")));

  const Graph joint = value_of(value_and_grad(value_of(capture(activated, TensorType{}))));
  PassReport outer;
  value_of(Pass("both", [&](const Graph& graph) { return no_shift(value_of(to_sine(graph))); })(
      value_of(capture(activated, TensorType{})), &outer));
  EXPECT_EQ(outer.matches, 3);
  ::testing::internal::CaptureStderr();
  value_of(to_sine(joint));
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("warning"));
}

TEST(ScopedDiff, KeepsTheChangesOfOneScopeAndCountsByOp) {
  const auto version = [](Tensor (*activation)(const TensorArg&)) {
    const auto layers = [&](Tensor x) {
      for (const char* name : {"a", "b", "b2"}) {
        const NameScope scope(name);
        x = activation(x * 2);
      }
      return x;
    };
    return value_of(capture(checkpoint(layers), TensorType{}));
  };
  const GraphDiff whole = value_of(diff(version(tanh), version(sigmoid)));
  EXPECT_THAT(to_text(whole, {.summary = true}),
              HasSubstr("      0        0        3  tanh to sigmoid\n"));
  EXPECT_THAT(to_text(value_of(within_scope(whole, "b")), {.summary = true}),
              HasSubstr(" 1  tanh to sigmoid\n"));
  EXPECT_TRUE(fails_with(within_scope(whole, "c").status(), {"no node is in 'c'"}));
}

class Profile : public BackendTest {};

TEST_P(Profile, GivesEachStepsTimeToItsNodesScopesAndLines) {
  if (device() == reference()) GTEST_SKIP() << "it has no steps";
  const auto layers = [](Tensor x) {
    for (const char* name : {"net/0/fc1", "net/1/fc1", "net/1/fc2"}) {
      const NameScope scope(name);
      x = tanh(matmul(x, x));
    }
    return x;
  };
  const Array x = random_array({f32, {96, 96}}, 1);
  const internal::RunProfile profile =
      internal::profile_run(value_of(capture(layers, x)), {x}, {.device = device()});
  double total = 0;
  double flops = 0;
  for (const internal::StepTime& step : profile.steps) {
    total += step.microseconds;
    flops += step.flops;
    EXPECT_THAT(step.label, HasSubstr("places_test.cc"));
  }
  EXPECT_EQ(flops, 3 * 2 * 96 * 96 * 96);
  EXPECT_THAT(profile.by_scope,
              ::testing::ElementsAre(Key("net/*"), Key("net/*/fc1"), Key("net/*/fc2")));
  EXPECT_NEAR(profile.by_scope.at("net/*"), total, total * 1e-9);
  EXPECT_NEAR(profile.by_line.begin()->second, total, total * 1e-9);
  EXPECT_THAT(profile.by_node, ::testing::Each(::testing::Gt(0)));
  EXPECT_GT(profile.limits.flops.at(f32), 0);
}

TEST(ProfileText, ListsTheSlowestStepFirstWithItsShareOfTheLimit) {
  const internal::RunProfile profile = {
      .steps = {{"exp", 1, {}, 50}, {"matmul", 7, {}, 70, 3500}, {"scan", 2}},
      .limits = {100, {{f32, 1000}}}};
  EXPECT_THAT(
      profile_as_text(profile),
      ::testing::ContainsRegex(
          "2 +7.0 +70.0% +50% flops +matmul\n +3 +2.0 +20.0% +scan\n +1 +1.0 +10.0% +50% bytes"));
}

PLAIT_INSTANTIATE_ON_BACKENDS(Profile);

}  // namespace
}  // namespace plait::test
