#include <gmock/gmock.h>

#include <cmath>

#include "plait/exec/report.h"
#include "plait/plait.h"
#include "plait/tests/support/backends.h"

namespace plait::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using Params = std::map<std::string, Tensor>;
using ParamArrays = std::map<std::string, Array>;

Tensor loss(const Params& p, const Tensor& x) {
  return sum(sin(matmul(tanh(matmul(x, p.at("body"))), p.at("head"))));
}

double norm_of(const Arrays& arrays) {
  double squares = 0;
  for (const Array& array : arrays) {
    for (const double value : values_of(array)) squares += value * value;
  }
  return std::sqrt(squares);
}

class ClippedGrad : public BackendTest {
 protected:
  static void expect_close(const Arrays& actual, const Arrays& expected) {
    ASSERT_EQ(actual.size(), expected.size());
    for (size_t i = 0; i < actual.size(); ++i) {
      const CheckResult result = value_of(compare(actual[i], expected[i], {1e-3, 1e-5}));
      EXPECT_TRUE(result.passed) << i << ": " << result.text;
    }
  }
  Graph example() const {
    return value_of(capture(loss, named("p", params_), named("x", TensorType{f32, {3, 130}})));
  }

  const ParamArrays params_ = {{"body", random_array({f32, {130, 150}}, 1, -0.2, 0.2)},
                               {"head", random_array({f32, {150, 110}}, 2, -0.2, 0.2)}};
  const Array xs_ = random_array({f32, {7, 3, 130}}, 3);
};

TEST_P(ClippedGrad, EveryFormAndEveryChunkSizeGiveTheFormulasResult) {
  const auto by_hand = [](const Params& p, const Tensor& xs) {
    const auto [losses, each] = vmap(value_and_grad(loss), {.in_axes = {none, 0}})(p, xs);
    const auto [total, norms] = clip_and_sum(each, 150);
    return std::tuple(total, losses, norms);
  };
  const Arrays expected = run_on(reference(), by_hand, params_, xs_);
  for (const int64_t chunk : {1, 3, 7, 99})
    expect_close(run(clipped_grad(loss, {.max_norm = 150, .chunk_size = chunk}), params_, xs_),
                 expected);
  const Graph graph =
      value_of(rewrite(example(), "clipped_grad(size=7, max_norm=150, axes={x: 1}, chunk_size=2)"));
  const Array moved = run([](Tensor xs) { return move_axis(xs, 0, 1); }, xs_)[0];
  expect_close(run_graph(graph, {params_.at("body"), params_.at("head"), moved}), expected);
}

TEST_P(ClippedGrad, AMaskedExampleAddsNothingEvenIfItIsNan) {
  const auto padded = [](const Params& p, const Tensor& xs) {
    const Tensor batch = concat({xs, full({1, 3, 130}, NAN), ones({1, 3, 130})});
    return std::get<0>(clipped_grad(loss, {.max_norm = 1, .weights = iota(9) < 7})(p, batch));
  };
  const auto plain = [](const Params& p, const Tensor& xs) {
    return std::get<0>(clipped_grad(loss, {.max_norm = 1})(p, xs));
  };
  expect_close(run(padded, params_, xs_), run(plain, params_, xs_));
}

TEST_P(ClippedGrad, EachGroupHasItsOwnBound) {
  const Arrays results = run(clipped_grad(loss, {.max_norm = 2, .groups = {{"head", 0.25}}}),
                             params_, random_array({f32, {1, 3, 130}}, 4));
  EXPECT_NEAR(norm_of({results[0]}), 2, 1e-4);
  EXPECT_NEAR(norm_of({results[1]}), 0.25, 1e-5);
}

// Example 0 is the only one with a weight. Its two tokens cancel, more or less.
TEST_P(ClippedGrad, NoScaleOrWeightLetsAnExamplePassTheBound) {
  const auto linear_loss = [](const Tensor& w, const Tensor& x, const Tensor& g) {
    return sum(matmul(x, w) * g);
  };
  Random random(5);
  for (const DType dtype : {f32, bf16}) {
    for (const double bound : {1e-30, 1e-9, 1.0, 1e15}) {
      const auto step = [&](const Tensor& w, const Tensor& x, const Tensor& g,
                            const Tensor& scales) {
        const auto at = [&](int64_t i) { return select(scales, 0, i); };
        const Tensor tokens = concat({x, -x * (1 + at(0))}, 1) * at(1);
        const ClipOptions options = {.max_norm = bound, .weights = where(iota(2) == 0, at(3), 0)};
        return std::get<0>(
            clipped_grad(autocast(linear_loss, {.dtype = bf16, .enabled = dtype == bf16}), options)(
                w, tokens, concat({g, g}, 1) * at(2)));
      };
      Arrays inputs = {filled_array({f32, {130, 150}}, 0), random_array({f32, {2, 1, 130}}, 1),
                       random_array({f32, {2, 1, 150}}, 2), filled_array({f32, {4}}, 0)};
      const Program program =
          value_of(compile(value_of(capture(step, inputs[0], inputs[1], inputs[2], inputs[3])),
                           {.device = device()}));
      const auto power = [&](double low, double high) {
        return std::pow(10, random.uniform(low, high));
      };
      for (int trial = 0; trial < 300; ++trial) {
        inputs[3] = make_array({f32, {4}}, {power(-7, 1), power(-40, 37), power(-40, 37),
                                            trial % 2 == 0 ? 1 : power(-20, 35)});
        EXPECT_LE(norm_of(value_of(program.run(inputs))), 1.001 * bound)
            << dtype << " " << inputs[3];
      }
    }
  }
}

TEST_P(ClippedGrad, ChunksDrawWhatTheWholeBatchDoes) {
  const auto noisy = [](Tensor w, Tensor x, Tensor key) { return sum(dropout(w * x, 0.5, key)); };
  const Arrays inputs = {filled_array({f32, {9}}, 1), random_array({f32, {5, 9}}, 1), make_key(3)};
  const Graph graph = value_of(
      with_roles(value_of(capture(noisy, inputs[0], inputs[0], inputs[2])), {{"arg2", Role::key}}));
  expect_close(
      run_graph(value_of(clipped_grad(graph, {.size = 5, .max_norm = 1, .chunk_size = 2})), inputs),
      run_graph(value_of(clipped_grad(graph, {.size = 5, .max_norm = 1})), inputs));
}

TEST_P(ClippedGrad, OnlyItsOwnSumsAreFactoredUnderExactNumerics) {
  if (device() == reference()) GTEST_SKIP() << "it has no plan";
  const auto plan_of = [&](const auto& fn) {
    return internal::plan_report(value_of(capture(fn, params_, xs_)), {.device = device()});
  };
  EXPECT_THAT(plan_of(clipped_grad(autocast(loss, bf16), {.max_norm = 1})),
              HasSubstr("per-sample norm"));
  EXPECT_THAT(plan_of([](const Params& p, const Tensor& xs) {
                return clip_and_sum(vmap(grad(loss), {.in_axes = {none, 0}})(p, xs), 1);
              }),
              Not(HasSubstr("per-sample")));
}

TEST_P(ClippedGrad, BadOptionsAreErrors) {
  const auto fault = [&](const std::string& options) {
    return rewrite(example(), "clipped_grad(size=2, " + options + ")").status();
  };
  EXPECT_TRUE(fails_with(fault("max_norm=0"), {"max_norm must be positive"}));
  EXPECT_TRUE(fails_with(fault("max_norm=1, groups={p.haed: 1}"), {"Did you mean 'p.head'"}));
  EXPECT_TRUE(fails_with(fault("max_norm=1, weights=x"), {"already"}));
  EXPECT_TRUE(fails_with(fault("max_norm=1, axes={p: 0}"), {"must share"}));
  EXPECT_TRUE(fails_with(fault("max_norm=1, chunk_size=0"), {"at least 1"}));
}

PLAIT_INSTANTIATE_ON_BACKENDS(ClippedGrad);

}  // namespace
}  // namespace plait::test
