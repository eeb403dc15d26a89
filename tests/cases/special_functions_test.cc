// The inverse hyperbolic functions, erfc, hypot and logit, and two derivatives of each, where the
// textbook's formulas overflow or cancel. Those formulas give the expected values, in long double.
#include <cmath>
#include <limits>
#include <numbers>

#include "plait/tests/cases/checks.h"

namespace plait::test {
namespace {

using Unary = std::function<Tensor(const Tensor&)>;
using Values = std::vector<double>;
using Exact = long double (*)(long double);

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

#define PLAIT_OF_X(expression) Unary([](const Tensor& x) { return expression; })
#define PLAIT_EXACT(expression) [](long double x) -> long double { return expression; }

Unary reverse_derivative(const Unary& fn) {
  return grad(Unary([fn](const Tensor& x) { return sum(fn(x)); }));
}

Unary forward_derivative(const Unary& fn) {
  return [fn](const Tensor& x) { return jvp(fn, std::tuple(x), std::tuple(ones_like(x))).second; };
}

Array list_of(const Values& values, DType dtype = f32) {
  return make_array({dtype, {std::ssize(values)}}, values);
}

class SpecialFunctions : public BackendAndNumericsTest {
 protected:
  // Each element is right to a few roundings of its own size, unless that is subnormal.
  static ::testing::AssertionResult gives(const Unary& fn, const Array& x, const Values& expected) {
    const double least = x.dtype() == f16 ? 0x1p-22 : std::numeric_limits<float>::min();
    const double units = is_half(x.dtype()) ? 4 : 16;
    return is_within(run(fn, x)[0], make_array(x.type(), expected), least,
                     units * epsilon_of(x.dtype()));
  }

  // `orders` has the function and its first two derivatives. Halves get only the first.
  static void expect_orders(const Unary& fn, const Array& x, const std::vector<Exact>& orders) {
    for (const auto derivative : {reverse_derivative, forward_derivative}) {
      Unary current = fn;
      for (int order = 0; order < (is_half(x.dtype()) ? 2 : 3); ++order) {
        Values expected = values_of(x);
        for (double& value : expected) value = static_cast<double>(orders[order](value));
        EXPECT_TRUE(gives(current, x, expected)) << "order " << order << " in " << x.dtype();
        current = derivative(current);
      }
    }
  }
};
PLAIT_INSTANTIATE_ON_BACKENDS_AND_NUMERICS(SpecialFunctions);

TEST_P(SpecialFunctions, Asinh) {
  for (const Array& points :
       {list_of({-3e38, -1, 0, 1e-20, 1, 1e10, 1e30}), list_of({-1e30, 1e-20, 1e10}, f64),
        list_of({-65504, 0, 1e-3, 300}, f16), list_of({-1e30, 0, 1e-20, 3}, bf16)}) {
    expect_orders(PLAIT_OF_X(asinh(x)), points,
                  {PLAIT_EXACT(std::asinh(x)), PLAIT_EXACT(1 / std::sqrt(x * x + 1)),
                   PLAIT_EXACT(-x / std::pow(x * x + 1, 1.5L))});
  }
  EXPECT_TRUE(gives(reverse_derivative(PLAIT_OF_X(asinh(x))),
                    list_of({-kInfinity, kInfinity, kNan}), {0, 0, kNan}));
}

TEST_P(SpecialFunctions, Acosh) {
  for (const Array& points :
       {list_of({1 + 0x1p-23, 1.0003, 2, 1e10, 1e30, 3e38}), list_of({1 + 0x1p-50, 1e10}, f64),
        list_of({1.001, 300, 65504}, f16), list_of({1.01, 1e30}, bf16)}) {
    expect_orders(PLAIT_OF_X(acosh(x)), points,
                  {PLAIT_EXACT(std::acosh(x)), PLAIT_EXACT(1 / std::sqrt((x - 1) * (x + 1))),
                   PLAIT_EXACT(-x / std::pow((x - 1) * (x + 1), 1.5L))});
  }
  EXPECT_TRUE(gives(reverse_derivative(PLAIT_OF_X(acosh(x))), list_of({0, 1, kInfinity}),
                    {kNan, kInfinity, 0}));
}

TEST_P(SpecialFunctions, Atanh) {
  for (const Array& points :
       {list_of({-0.9997, -0.5, 0, 1e-20, 0.3, 1 - 0x1p-24}), list_of({1e-20, 1 - 0x1p-50}, f64),
        list_of({-0.999, 0, 1e-3}, f16), list_of({-0.99, 1e-20}, bf16)}) {
    expect_orders(PLAIT_OF_X(atanh(x)), points,
                  {PLAIT_EXACT(std::atanh(x)), PLAIT_EXACT(1 / ((1 - x) * (1 + x))),
                   PLAIT_EXACT(2 * x / std::pow((1 - x) * (1 + x), 2))});
  }
  EXPECT_TRUE(
      gives(reverse_derivative(PLAIT_OF_X(atanh(x))), list_of({-1, 1}), {kInfinity, kInfinity}));
}

TEST_P(SpecialFunctions, Erfc) {
  constexpr long double kSlope = -2 * std::numbers::inv_sqrtpi_v<long double>;
  for (const Array& points : {list_of({-1e30, -1, 0, 1e-20, 4, 9, 3e38}), list_of({-1, 9}, f64),
                              list_of({-300, 0, 2.9}, f16), list_of({0, 7.9, 1e30}, bf16)}) {
    expect_orders(PLAIT_OF_X(erfc(x)), points,
                  {PLAIT_EXACT(std::erfc(x)), PLAIT_EXACT(kSlope * std::exp(-x * x)),
                   PLAIT_EXACT(-2 * x * kSlope * std::exp(-x * x))});
  }
}

TEST_P(SpecialFunctions, Hypot) {
  for (const Unary& fn : {PLAIT_OF_X(hypot(x, 3)), PLAIT_OF_X(hypot(-3, x))}) {
    for (const Array& points :
         {list_of({-3e38, -3, 0, 1e-20, 3, 4, 1e10, 1e30}), list_of({-1e300, 4, 1e10}, f64),
          list_of({-60000, 0, 300}, f16), list_of({1e-20, 1e30}, bf16)}) {
      expect_orders(fn, points,
                    {PLAIT_EXACT(std::hypot(x, 3.0L)), PLAIT_EXACT(x / std::hypot(x, 3.0L)),
                     PLAIT_EXACT(9 / std::pow(std::hypot(x, 3.0L), 3))});
    }
  }
  const Unary diagonal = PLAIT_OF_X(hypot(x, x));
  const Array points = list_of({0, 1e-30, -1e30, 3e38});
  constexpr double kRoot = std::numbers::sqrt2;
  EXPECT_TRUE(gives(diagonal, points, {0, kRoot * 1e-30, kRoot * 1e30, kInfinity}));
  EXPECT_TRUE(gives(reverse_derivative(diagonal), points, {0, kRoot, -kRoot, kRoot}));
  EXPECT_TRUE(
      gives(reverse_derivative(PLAIT_OF_X(hypot(x, 3))), list_of({-kInfinity, kNan}), {-1, kNan}));
}

TEST_P(SpecialFunctions, Logit) {
  const Unary fn = PLAIT_OF_X(logit(x));
  for (const Array& points :
       {list_of({1e-15, 0.2, 0.25, 0.5, 0.50001, 0.75, 1 - 0x1p-24}), list_of({1e-100, 0.501}, f64),
        list_of({1e-4, 0.501, 0.999}, f16), list_of({1e-30, 0.51, 0.99}, bf16)}) {
    expect_orders(fn, points,
                  {PLAIT_EXACT(std::log(x / (1 - x))), PLAIT_EXACT(1 / (x * (1 - x))),
                   PLAIT_EXACT((2 * x - 1) / std::pow(x * (1 - x), 2))});
  }
  EXPECT_TRUE(gives(fn, list_of({-kInfinity, -1, 0, 1, 2, kInfinity, kNan}),
                    {kNan, kNan, -kInfinity, kInfinity, kNan, kNan, kNan}));
  EXPECT_TRUE(gives(reverse_derivative(fn), list_of({0, 1}), {kInfinity, kInfinity}));
}

TEST_P(SpecialFunctions, LogitClampsEvenIfOneMinusEpsilonRoundsToOne) {
  const Unary fn = PLAIT_OF_X(logit(x, 1e-12));
  const double bound = -std::log(1e-12);
  for (const DType dtype : {f32, f16}) {
    const Array points = list_of({-kInfinity, 0, 0.5, 1, 2, kNan}, dtype);
    EXPECT_TRUE(gives(fn, points, {-bound, -bound, 0, bound, bound, kNan}));
    EXPECT_TRUE(gives(reverse_derivative(fn), points, {0, 0, 4, 0, 0, kNan}));
  }
}

TEST(Logit, RejectsAnEpsilonThatLeavesNoInterval) {
  for (const double epsilon : {-0.1, 0.6, kNan}) {
    EXPECT_REJECTED(logit(zeros({2}), epsilon), "logit:", "epsilon must be in [0, 0.5]");
  }
}

// None is on the lists of PyTorch's CUDA autocast.
TEST(SpecialFunctionsUnderAutocast, KeepTheirOperandsType) {
  for (const Unary& fn : {PLAIT_OF_X(asinh(x)), PLAIT_OF_X(acosh(x)), PLAIT_OF_X(atanh(x)),
                          PLAIT_OF_X(erfc(x)), PLAIT_OF_X(hypot(x, x)), PLAIT_OF_X(logit(x))}) {
    for (const DType dtype : {f32, f16}) {
      const Graph graph = value_of(capture(autocast(fn, f16), TensorType{dtype, {2}}));
      EXPECT_EQ(graph.outputs()[0].type.dtype, dtype);
    }
  }
}

#undef PLAIT_OF_X
#undef PLAIT_EXACT

}  // namespace
}  // namespace plait::test
