#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "plait/plait.h"
#include "plait/tests/debug/verdicts.h"
#include "plait/tests/support/arrays.h"
#include "plait/tests/support/backends.h"

namespace plait::test {
namespace {

class CheckGrads : public BackendTest {
 protected:
  template <class Fn, class... Inputs>
  static absl::StatusOr<CheckResult> check(const Fn& fn, const Inputs&... inputs) {
    return check_grads(value_of(capture(fn, inputs...)), {inputs...}, {{.device = device()}});
  }

  const Array x_ = random_array({f32, {3, 5}}, 1);
  const Array w_ = random_array({f32, {5, 5}}, 2);
};

// Its rule is off by `factor`.
Tensor cube(const Tensor& x, double factor) {
  return custom_vjp([](Tensor a) { return a * a * a; },
                    [=](Tensor a, Tensor, Tensor g) { return g * a * a * (3 * factor); })(x);
}

TEST_P(CheckGrads, ARightRulePassesAndOneThatIsOffByATenthOfAPercentIsNamed) {
  const auto model = [](double factor) {
    return [=](Tensor x, Tensor w) {
      const Tensor hidden = layer_norm(gelu(matmul(x, w)));
      const NameScope scope("head");
      return std::tuple(softmax(cube(hidden, factor)), argmax(hidden, 1), sum(x) * 1e6);
    };
  };
  EXPECT_TRUE(passes(check(model(1), x_, w_)));
  EXPECT_TRUE(
      finds(check(model(1.001), x_, w_), {"custom_vjp", "check_grads_test.cc:", "in head"}));
}

TEST_P(CheckGrads, AWrongRuleIsFoundHoweverLittleItAddsToTheResult) {
  EXPECT_TRUE(
      finds(check([](Tensor x, Tensor w) { return sum(exp(w)) + sum(cube(x, 2)) * 1e-9; }, x_, w_),
            {"custom_vjp"}));
}

TEST_P(CheckGrads, HalvesAreCheckedInF64) {
  const auto model = [](double factor) {
    return autocast([=](Tensor x, Tensor w) { return sum(cube(tanh(matmul(x, w)), factor)); },
                    bf16);
  };
  EXPECT_TRUE(passes(check(model(1), converted(x_, f16), w_)));
  EXPECT_TRUE(finds(check(model(1.01), converted(x_, f16), w_), {"custom_vjp"}));
}

TEST_P(CheckGrads, AWrongForwardRuleIsFound) {
  const auto sine = custom_jvp([](Tensor a) { return sin(a); },
                               [](Tensor a, Tensor, Tensor t) { return t * sin(a); });
  EXPECT_TRUE(finds(check(sine, x_), {"custom_jvp"}));
}

TEST_P(CheckGrads, ARuleIsFollowedIntoCallsAndLoops) {
  const auto looped = [](double factor) {
    return [=](Tensor x, Tensor w) {
      const auto step = [&](Tensor carry, Tensor row) {
        const Tensor next =
            checkpoint([&](Tensor h) { return cube(tanh(matmul(h, w) + row), factor); })(carry);
        return std::pair(next, sum(next));
      };
      return scan(step, zeros({5}), x).second;
    };
  };
  EXPECT_TRUE(passes(check(looped(1), x_, w_)));
  EXPECT_TRUE(finds(check(looped(0.5), x_, w_), {"/body/", "custom_vjp"}));
  const auto branched = [](Tensor x) {
    return cond(sum(x * x) > 0, [&] { return cube(x, 2); }, [&] { return x; });
  };
  EXPECT_TRUE(finds(check(branched, x_), {"(cond"}));
}

TEST_P(CheckGrads, OnlyAStopGradientThatMattersIsBlamed) {
  const auto stable = [](Tensor x) {
    const Tensor e = exp(x - stop_gradient(amax(x, 1, true)));
    return e / sum(e, 1, true);
  };
  EXPECT_TRUE(passes(check(stable, x_)));
  const auto detached = [&](Tensor x, Tensor w) {
    const Tensor hidden = matmul(stable(x), w);
    const NameScope scope("slip");
    return hidden * stop_gradient(sigmoid(hidden));
  };
  EXPECT_TRUE(finds(check(detached, x_, w_), {"stop_gradient", "in slip", "blocks a derivative"}));
  EXPECT_TRUE(finds(check([](Tensor x) { return stop_gradient(x); }, x_), {"stop_gradient"}));
}

TEST_P(CheckGrads, KinksMasksAndFlatFunctionsRaiseNoFalseAlarm) {
  EXPECT_TRUE(passes(
      check([](Tensor x) { return relu(x) + abs(x) + amax(x); }, filled_array({f32, {7}}, 0))));
  const Array mask = make_array({f32, {5}}, {0, -HUGE_VAL, 0, -3e38, 0});
  EXPECT_TRUE(passes(check([](Tensor x, Tensor bias) { return softmax(x + bias); }, x_, mask)));
  EXPECT_TRUE(passes(check([](Tensor x) { return sum(softmax(x)) + sum(floor(x * 3)); }, x_)));
  EXPECT_TRUE(passes(
      check([](Tensor x) { return log(x) + sqrt(x); }, random_array({f32, {40}}, 3, 1e-4, 1e-3))));
}

TEST_P(CheckGrads, AGradientThatIsNotFiniteFails) {
  EXPECT_TRUE(finds(check([](Tensor x) { return sqrt(x * x); }, filled_array({f32, {2}}, 0)),
                    {"not finite"}));
}

TEST_P(CheckGrads, TheGradientsThatAGraphGivesAreHeldToItsLoss) {
  const CheckOptions options = {{.device = device()}};
  const Graph loss = value_of(capture([](Tensor x, Tensor w) { return sum(tanh(matmul(x, w))); },
                                      named("x", x_), named("w", w_)));
  const Graph joint = value_of(value_and_grad(loss, {{"w"}}));
  EXPECT_TRUE(passes(check_grads(joint, {x_, w_}, options)));

  const Pass to_sine =
      node_pass("to_sine", [](const NodeView& node, const std::vector<Tensor>& in) {
        return node.is("tanh") ? std::vector{sin(in[0])} : std::vector<Tensor>{};
      });
  PassReport report;
  EXPECT_TRUE(
      finds(check_grads(value_of(to_sine(joint, &report)), {x_, w_}, options), {"after grad"}));

  const Graph alone = value_of(grad(loss));
  EXPECT_TRUE(
      fails_with(check_grads(alone, {x_, w_}, options).status(), {"does not give its loss"}));
  EXPECT_TRUE(passes(check_grads(alone, {x_, w_}, {.compile = options.compile, .wrt = {"x"}})));
}

TEST_P(CheckGrads, BadArgumentsAreErrors) {
  const Graph graph = value_of(capture([](Tensor x) { return x * 2; }, x_));
  EXPECT_TRUE(fails_with(check_grads(graph, {w_}).status(), {"must be f32[3,5]"}));
  EXPECT_TRUE(fails_with(check_grads(graph, {}).status(), {"1 input(s)"}));
  EXPECT_TRUE(fails_with(check_grads(graph, {x_}, {.wrt = {"arg9"}}).status(), {"arg9"}));
  EXPECT_TRUE(
      fails_with(check([](Tensor x) { return argmax(x); }, x_).status(), {"a float output"}));
}

// exp(x) in f32, with rules that are off by the factors in its attributes.
CustomOp exponential() {
  const auto rule = [](const char* factor) {
    return [=](const CustomSite& site, const std::vector<Tensor>& seeds) {
      return std::vector{seeds[0] * site.results[0] * site.signature.attribute<double>(factor)};
    };
  };
  return {.types = [](const CustomSignature& call) { return call.operands; },
          .cpu =
              [](const CustomSignature& call, const CustomBuffers& buffers) {
                const auto* x = static_cast<const float*>(buffers.operands[0]);
                std::transform(x, x + call.results[0].num_elements(),
                               static_cast<float*>(buffers.results[0]), expf);
              },
          .vjp = rule("vjp"),
          .jvp = rule("jvp")};
}

TEST(CheckCustomCall, BothRulesAreTestedInF32) {
  require_ok(register_custom_call("checked_exp", exponential()));
  const Array x = random_array({f32, {99}}, 1);
  const auto check = [&](double vjp, double jvp) {
    const auto model = [&](Tensor a) {
      return relu(custom_call("checked_exp", {abs(a)}, {{"vjp", vjp}, {"jvp", jvp}})[0] - 2);
    };
    return check_grads(value_of(capture(model, x)), {x}, {{.device = cpu()}});
  };
  EXPECT_TRUE(passes(check(1, 1)));
  EXPECT_TRUE(finds(check(1.2, 1), {"The rule of", "custom_call"}));
  EXPECT_TRUE(finds(check(1, 1.2), {"The jvp rule of"}));
}

PLAIT_INSTANTIATE_ON_BACKENDS(CheckGrads);

}  // namespace
}  // namespace plait::test
