// Norms, activations, statistics and losses: PyTorch's values, extreme inputs and bad arguments.
#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <stdexcept>

#include "plait/tests/cases/checks.h"

namespace plait::test {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Unary = std::function<Tensor(const Tensor&)>;
using Values = std::vector<double>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Tensor weight() { return constant(make_array({f64, {3}}, {0.5, -1, 2})); }
Tensor target() { return constant(make_array({f64, {2, 3}}, {0, 0.25, 1, 0.25, 0.5, 1})); }
Tensor labels(double first, double second) {
  return constant(make_array({i64, {2}}, {first, second}));
}

Array vector_of(const Values& values, DType dtype = f32) {
  return make_array({dtype, {std::ssize(values)}}, values);
}

// The gradient of the sum of the results.
Unary derivative(const Unary& fn) {
  return grad(Unary([fn](const Tensor& x) { return sum(fn(x)); }));
}

class Layers : public BackendAndNumericsTest {
 protected:
  static Array result(const Unary& fn, const Array& x) { return run(fn, x)[0]; }

  // Every element on its own is right to the precision of its type.
  static ::testing::AssertionResult gives(const Unary& fn, const Array& x, const Values& expected) {
    const Array y = result(fn, x);
    return is_within(y, make_array({x.dtype(), y.shape()}, expected), 0, tolerance_of(x.dtype()));
  }
};

#define PLAIT_OF_X(expression) Unary([](const Tensor& x) { return expression; })

struct Known {
  const char* name;
  Unary fn;
  Values result;
  Values gradient;  // for the cotangent 1, 2, 3, ...
};

#define PLAIT_KNOWN(expression, ...) \
  Known { #expression, PLAIT_OF_X(expression), __VA_ARGS__ }

// From PyTorch 2.13 in float64, to 11 digits.
std::vector<Known> known_values() {
  return {
      PLAIT_KNOWN(
          gelu(x), {-0.00012668496733, -0.1002108019, 0, 0.14967658142, 1.9544997361, 7},
          {-0.00050364966123, -0.25493838446, 1.5, 2.7814934195, 5.4261590054, 6.0000000004}),
      PLAIT_KNOWN(gelu_tanh(x),
                  {-7.0245948192e-05, -0.10042842302, 0, 0.1496753507, 1.9545976941, 7},
                  {-0.00033512319712, -0.2554215863, 1.5, 2.7814163806, 5.4304962831, 6}),
      PLAIT_KNOWN(
          silu(x), {-0.071944839848, -0.27363828571, 0, 0.14054412522, 1.761594156, 6.9936226416},
          {-0.052664614891, -0.082588308598, 1.5, 2.4948400863, 5.4539212439, 6.0327629824}),
      PLAIT_KNOWN(log_sigmoid(x),
                  {-4.0181499279, -1.701413278, -0.69314718056, -0.57593941988, -0.12692801104,
                   -0.00091146645377},
                  {0.98201379004, 1.6351489524, 1.5, 1.7512939965, 0.59601461011, 0.0054663071664}),
      PLAIT_KNOWN(
          softplus(x, 2),
          {0.00016770318645, 0.024293675787, 0.34657359028, 0.48703849209, 2.009074964,
           7.0000004158},
          {0.00033535013047, 0.094851746355, 1.5, 2.4898373248, 4.9100689502, 5.9999950108}),
      PLAIT_KNOWN(elu(x, 0.5), {-0.49084218056, -0.38843491993, 0, 0.25, 2, 7},
                  {0.0091578194444, 0.22313016015, 1.5, 4, 5, 6}),
      PLAIT_KNOWN(leaky_relu(x), {-0.04, -0.015, 0, 0.25, 2, 7}, {0.01, 0.02, 0.03, 4, 5, 6}),
      PLAIT_KNOWN(logsumexp(x, 1), {0.21627666737, 7.0078777158},
                  {0.014753474459, 0.1797341135, 0.80551241204, 0.0023233840004, 0.013370151786,
                   1.9843064642}),
      PLAIT_KNOWN(variance(x), {13.79375}, {-1.85, -0.85, -0.25, -0.15, 0.55, 2.55}),
      PLAIT_KNOWN(variance(x, 0, {.correction = 0}), {4.515625, 3.0625, 12.25},
                  {-2.125, -3.5, -10.5, 2.125, 3.5, 10.5}),
      PLAIT_KNOWN(standard_deviation(x, -1), {2.0207259422, 3.5029749262},
                  {-0.53611096425, 0.082478609884, 0.45363235436, -0.80883631572, -0.30926094425,
                   1.11809726}),
      PLAIT_KNOWN(
          layer_norm(x, weight(), weight() + 1),
          {0.84340205204, -0.20203013784, 5.2223315162, 1.004691238, 0.37876552388, 5.7387660958},
          {0.88129947412, -2.3501456607, 1.4688461866, 1.5374186783, -2.0755192118, 0.5381005335}),
      PLAIT_KNOWN(layer_norm(x, target()),
                  {0, -0.15669249719, -0.18434411434, -0.027651617152, 0.20277852578, 1.8803099663},
                  {0.11996640204, -0.14284262996, 0.34836323333, -0.28256636492, -0.12733951693,
                   0.084418876446}),
      PLAIT_KNOWN(rms_norm(x, weight()),
                  {-0.81088485408, 0.60816364056, 0, 0.029721914914, -0.47555063862, 3.3288544704},
                  {0.29158530712, -0.77756081898, 2.4326545622, 0.39209122148, -1.8565519337,
                   0.51644015172}),
      PLAIT_KNOWN(
          instance_norm(unsqueeze(x, 0), slice(weight(), 0, 1), slice(weight(), 0, 0, 2)),
          {1.8131958959, 0.29796986216, -0.61116575809, -2.981235048, -1.7575310478, 1.7387660958},
          {-0.037105213578, 0.098953173397, -0.06184795982, -0.15433636346, 0.20835293671,
           -0.054016573255}),
      PLAIT_KNOWN(cross_entropy(x, labels(-100, 1), {.ignore_label = -100}), {5.0078777158},
                  {0, 0, 0, 0.0011616920002, -0.99331492411, 0.99215323211}),
      PLAIT_KNOWN(cross_entropy(x, labels(2, 0), {.reduction = Reduction::none, .ignore_label = 0}),
                  {0.21627666737, 0}, {0.014753474459, 0.1797341135, -0.19448758796, 0, 0, 0}),
      PLAIT_KNOWN(nll_loss(x, labels(1, 0)), {0.625}, {0, -0.5, 0, -0.5, 0, 0}),
      PLAIT_KNOWN(mse_loss(x, target()), {9.71875},
                  {-1.3333333333, -0.58333333333, -0.33333333333, 0, 0.5, 2}),
      PLAIT_KNOWN(l1_loss(x, target(), Reduction::sum), {14.25}, {-1, -1, -1, 0, 1, 1}),
      PLAIT_KNOWN(huber_loss(x, target(), Reduction::none, 1.5), {4.875, 1.5, 0.5, 0, 1.125, 7.875},
                  {-1.5, -3, -3, 0, 7.5, 9}),
      PLAIT_KNOWN(binary_cross_entropy_with_logits(x, target()), {0.52983154731},
                  {0.0029977016603, -0.011262412699, -0.083333333333, 0.052029416814,
                   0.063466179663, -0.00015184186573}),
  };
}

TEST_P(Layers, AgreeWithPyTorch) {
  const Array input = make_array({f64, {2, 3}}, {-4, -1.5, 0, 0.25, 2, 7});
  for (const Known& known : known_values()) {
    const Unary flat = [&](const Tensor& x) { return reshape(known.fn(x), {-1}); };
    const Unary weighted = [&](const Tensor& x) {
      return flat(x) * (iota(std::ssize(known.result), f64) + 1);
    };
    EXPECT_TRUE(is_within(result(flat, input), vector_of(known.result, f64), 1e-14, 1e-10))
        << known.name;
    EXPECT_TRUE(is_within(result(derivative(weighted), input),
                          make_array(input.type(), known.gradient), 1e-14, 1e-10))
        << known.name;
  }
}

TEST_P(Layers, ActivationsAndTwoDerivativesSurviveHugeInputs) {
  const Array huge = vector_of({-3e38, -1e20, 1e20, 3e38});
  for (const Unary& fn :
       {PLAIT_OF_X(gelu(x)), PLAIT_OF_X(gelu_tanh(x)), PLAIT_OF_X(silu(x)),
        PLAIT_OF_X(softplus(x, 4)), PLAIT_OF_X(-log_sigmoid(-x)), PLAIT_OF_X(elu(x, 0)),
        PLAIT_OF_X(leaky_relu(x, 0)),
        PLAIT_OF_X(binary_cross_entropy_with_logits(x, zeros_like(x), Reduction::none))}) {
    EXPECT_TRUE(gives(fn, huge, {0, 0, 1e20, 3e38}));
    EXPECT_TRUE(gives(derivative(fn), huge, {0, 0, 1, 1}));
    EXPECT_TRUE(gives(derivative(derivative(fn)), huge, {0, 0, 0, 0}));
  }
}

TEST_P(Layers, SoftplusIsSmoothAtZeroAndAccurateInItsTail) {
  const Array points = vector_of({0, -50});
  const double tail = std::exp(-50);
  for (const Unary& fn :
       {PLAIT_OF_X(softplus(x)), PLAIT_OF_X(-log_sigmoid(-x)),
        PLAIT_OF_X(binary_cross_entropy_with_logits(x, zeros_like(x), Reduction::none))}) {
    EXPECT_TRUE(gives(fn, points, {std::log(2), tail}));
    EXPECT_TRUE(gives(derivative(fn), points, {0.5, tail}));
    EXPECT_TRUE(gives(derivative(derivative(fn)), points, {0.25, tail}));
  }
}

TEST_P(Layers, LogsumexpTakesInfinitiesAndNothing) {
  const Unary fn = PLAIT_OF_X(logsumexp(x, 1));
  const Array rows =
      floats({4, 2}, {1000, 1000, -kInfinity, 3, -kInfinity, -kInfinity, kInfinity, 0});
  EXPECT_TRUE(gives(fn, rows, {1000 + std::log(2), 3, -kInfinity, kInfinity}));
  EXPECT_TRUE(gives(derivative(fn), floats({2, 2}, {1000, 1000, -kInfinity, 3}), {0.5, 0.5, 0, 1}));
  EXPECT_TRUE(gives(fn, floats({1, 0}, {}), {-kInfinity}));
}

TEST_P(Layers, VarianceDoesNotCancelAndDeviationIsFlatAtZero) {
  EXPECT_TRUE(gives(PLAIT_OF_X(variance(x)), vector_of({1e6 - 1, 1e6, 1e6 + 1}), {1}));
  EXPECT_TRUE(gives(PLAIT_OF_X(variance(x)), vector_of({5}), {std::nan("")}));
  EXPECT_TRUE(gives(derivative(PLAIT_OF_X(standard_deviation(x))), vector_of({2, 2}), {0, 0}));
}

TEST_P(Layers, SquaresAndSumsOfHalvesDoNotOverflow) {
  const Array large = vector_of({-300, 300, 0, 0, 0, 0, 0, 0}, f16);
  EXPECT_TRUE(gives(PLAIT_OF_X(mse_loss(x, zeros_like(x))), large, {22500}));
  EXPECT_TRUE(gives(PLAIT_OF_X(standard_deviation(x, 0, {.correction = 0})), large, {150}));
  EXPECT_TRUE(gives(PLAIT_OF_X(rms_norm(x)), large, {-2, 2, 0, 0, 0, 0, 0, 0}));
  EXPECT_TRUE(gives(PLAIT_OF_X(layer_norm(x)), large, {-2, 2, 0, 0, 0, 0, 0, 0}));
  EXPECT_TRUE(gives(PLAIT_OF_X(cross_entropy(x, zeros({100000}, u8), {.ignore_label = -100})),
                    filled_array({f16, {100000, 3}}, 0), {std::log(3)}));
}

// As in a padded example of a batch of per-sample gradients.
TEST_P(Layers, WithEveryLabelIgnoredTheGradientIsZero) {
  const Unary loss = PLAIT_OF_X(cross_entropy(x, labels(-1, -1), {.ignore_label = -1}));
  const Array logits = floats({2, 2}, {1, 2, 3, 4});
  EXPECT_TRUE(gives(loss, logits, {std::nan("")}));
  EXPECT_TRUE(gives(derivative(loss), logits, {0, 0, 0, 0}));
}

TEST_P(Layers, OnlyTheIgnoredLabelMayBeOutOfRange) {
  const Unary loss = PLAIT_OF_X(nll_loss(x, labels(-1, 2), {.ignore_label = -1}));
  EXPECT_THAT([&] { result(loss, floats({2, 2}, {1, 2, 3, 4})); },
              ThrowsMessage<std::runtime_error>(HasSubstr("must be in [0, 2), but is 2")));
}

// 1 + 2^-9 is 1 in bf16, and would make the result 0.
TEST_P(Layers, AutocastDoesNotRoundTheParametersOfANormThatFollowsItsInput) {
  const Unary fn = [](const Tensor& x) {
    const AutocastScope scope(bf16);
    return instance_norm(reshape(x, {1, 1, 2}), full({1}, 1 + 0x1p-9), full({1}, 1), 0);
  };
  EXPECT_TRUE(gives(fn, vector_of({-1, 1}, bf16), {-0x1p-9, 2}));
}

Tensors after_a_training_step(const Tensor& x) {
  const auto [output, mean, variance] =
      batch_norm_train(x, full({1}, 8), full({1}, 4), full({1}, 2), full({1}, 1), {0.25, 0});
  return {output, mean, variance};
}

TEST_P(Layers, BatchNormMovesItsStatisticsTowardsTheMeanAndTheUnbiasedVariance) {
  // The variance is 90000 biased and 180000 unbiased, and f16 holds neither.
  const TensorType type = {f16, {2, 1}};
  EXPECT_TRUE(is_close(run(after_a_training_step, make_array(type, {-200, 400})),
                       {make_array(type, {-1, 3}), vector_of({31}), vector_of({45003})}));
  const Array empty = floats({0, 1}, {});
  EXPECT_TRUE(
      is_identical(run(after_a_training_step, empty), {empty, vector_of({8}), vector_of({4})}));
  EXPECT_TRUE(
      gives(derivative(PLAIT_OF_X(after_a_training_step(x)[2])), floats({2, 1}, {1, 2}), {0, 0}));
}

TEST_P(Layers, BatchNormInEvaluationUsesTheGivenStatistics) {
  const Unary fn =
      PLAIT_OF_X(batch_norm_eval(x, full({1}, 8), full({1}, 3), full({1}, 6), full({1}, 1), 1));
  EXPECT_TRUE(gives(fn, make_array({bf16, {2, 1}}, {8, 10}), {1, 7}));
}

PLAIT_INSTANTIATE_ON_BACKENDS_AND_NUMERICS(Layers);

TEST(BadLayer, IsRejectedAtItsLine) {
  const auto x = [] { return zeros({2, 3}); };
  EXPECT_REJECTED(layer_norm(x(), zeros({2})), "layer_norm:", "f32[2]", "[3]");
  EXPECT_REJECTED(layer_norm(x(), zeros({3}), x()), "layer_norm:", "bias", "[3]");
  EXPECT_REJECTED(layer_norm(zeros({})), "layer_norm:", "f32[]", "1 axis");
  EXPECT_REJECTED(rms_norm(x(), zeros({})), "rms_norm:", "at least one axis");
  EXPECT_REJECTED(rms_norm(x(), iota(3)), "rms_norm:", "floats", "i64[3]");
  EXPECT_REJECTED(instance_norm(x()), "instance_norm:", "f32[2,3]", "spatial");
  const auto c = [] { return zeros({3}); };
  EXPECT_REJECTED(batch_norm_train(zeros({1, 3}), c(), c()), "batch_norm_train:", "one value");
  EXPECT_REJECTED(batch_norm_train(x(), c(), c(), c(), c(), {.momentum = 2}), "momentum");
  EXPECT_REJECTED(batch_norm_train(x(), c(), x()), "running variance", "f32[2,3]", "[3]");
  EXPECT_REJECTED(batch_norm_eval(c(), c(), c()), "batch_norm_eval:", "[N, C, ...]");
  EXPECT_REJECTED(gelu(iota(3)), "gelu:", "floats");
  EXPECT_REJECTED(softplus(x(), 0), "softplus:", "beta", "positive");
  EXPECT_REJECTED(elu(x(), kInfinity), "elu:", "alpha", "finite");
  EXPECT_REJECTED(variance(x(), 0, {.correction = -1}), "variance:", "correction");
  EXPECT_REJECTED(mse_loss(zeros({3, 1}), zeros({3})), "mse_loss:", "f32[3,1]", "f32[3]");
  EXPECT_REJECTED(huber_loss(x(), x(), Reduction::sum, -1), "huber_loss:", "delta");
  EXPECT_REJECTED(nll_loss(x(), zeros({2}), {.ignore_label = 0}), "nll_loss:", "integers");
}

}  // namespace
}  // namespace plait::test
