// All back ends take an elementwise op's formula from one line, so their agreement cannot show
// that the line is right. Here each op is compared with <cmath> or with a second definition.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <map>
#include <string>

#include "plait/plait.h"
#include "plait/tests/laws/trial.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"
#include "plait/trace/trace.h"

namespace plait::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// An op is tried at each of the values, or at each pair of them, in each of the types.
struct Points {
  std::vector<DType> dtypes;
  std::vector<double> values;
};

const Points kReals = {{f64, f32, f16, bf16},
                       {-kInfinity, -7.25, -2.5, -1, -0.5, -1e-3, -0.0, 0, 1e-3, 0.3, 0.5, 1, 1.5,
                        2.5, 20, kInfinity, kNan}};
const Points kDivisors = {{f64, f32, f16, bf16, i32, i64}, {-7, -3, -2.5, -1, 1, 2, 2.5, 6, 7}};
const Points kBits = {{i64, i32, u32, u8}, {0, 1, 6, 12, 255}};
const Points kTruths = {{boolean}, {0, 1}};

struct Definition {
  double (*value)(double a, double b);
  const Points* points = &kReals;
};

double erfinv_by_bisection(double a) {
  if (a == 0 || !(std::abs(a) < 1)) return std::atanh(a);  // which has the same ends
  long double low = -6;
  long double high = 6;
  for (int step = 0; step < 100; ++step) {
    const long double middle = (low + high) / 2;
    (std::erf(middle) < a ? low : high) = middle;
  }
  return static_cast<double>(low);
}

#define PLAIT_AS(expression) \
  [](double a, [[maybe_unused]] double b) { return static_cast<double>(expression); }

const std::map<std::string, Definition> kDefinitions = {
    {"negate", {PLAIT_AS(-a)}},
    {"abs", {PLAIT_AS(std::fabs(a))}},
    {"sign", {PLAIT_AS(a == 0 || std::isnan(a) ? a : std::copysign(1, a))}},
    {"square", {PLAIT_AS(std::pow(a, 2))}},
    {"relu", {PLAIT_AS(std::isnan(a) ? a : std::fmax(a, 0))}},
    {"floor", {PLAIT_AS(std::floor(a))}},
    {"ceil", {PLAIT_AS(std::ceil(a))}},
    {"round", {PLAIT_AS(std::nearbyint(a))}},
    {"reciprocal", {PLAIT_AS(std::pow(a, -1))}},
    {"sqrt", {PLAIT_AS(std::sqrt(a))}},
    {"rsqrt", {PLAIT_AS(std::pow(std::sqrt(a), -1))}},
    {"exp", {PLAIT_AS(std::exp(a))}},
    {"expm1", {PLAIT_AS(std::expm1(a))}},
    {"log", {PLAIT_AS(std::log(a))}},
    {"log1p", {PLAIT_AS(std::log1p(a))}},
    {"log2", {PLAIT_AS(std::log2(a))}},
    {"log10", {PLAIT_AS(std::log10(a))}},
    {"sin", {PLAIT_AS(std::sin(a))}},
    {"cos", {PLAIT_AS(std::cos(a))}},
    {"tan", {PLAIT_AS(std::tan(a))}},
    {"asin", {PLAIT_AS(std::asin(a))}},
    {"acos", {PLAIT_AS(std::acos(a))}},
    {"atan", {PLAIT_AS(std::atan(a))}},
    {"sinh", {PLAIT_AS(std::sinh(a))}},
    {"cosh", {PLAIT_AS(std::cosh(a))}},
    {"tanh", {PLAIT_AS(std::tanh(a))}},
    {"asinh", {PLAIT_AS(std::asinh(a))}},
    {"acosh", {PLAIT_AS(std::acosh(a))}},
    {"atanh", {PLAIT_AS(std::atanh(a))}},
    {"erfc", {PLAIT_AS(std::erfc(a))}},
    {"erf", {PLAIT_AS(std::erf(a))}},
    {"erfinv", {PLAIT_AS(erfinv_by_bisection(a))}},
    {"sigmoid", {PLAIT_AS((1 + std::tanh(static_cast<long double>(a) / 2)) / 2)}},
    {"is_nan", {PLAIT_AS(std::isnan(a))}},
    {"is_finite", {PLAIT_AS(std::isfinite(a))}},
    {"logical_not", {PLAIT_AS(1 - a), &kTruths}},
    {"stop_gradient", {PLAIT_AS(a)}},
    {"add", {PLAIT_AS(a + b)}},
    {"subtract", {PLAIT_AS(a - b)}},
    {"multiply", {PLAIT_AS((a * b))}},
    {"divide", {PLAIT_AS(a / b)}},
    {"floor_divide", {PLAIT_AS(std::floor(a / b)), &kDivisors}},
    {"remainder", {PLAIT_AS(a - b * std::floor(a / b)), &kDivisors}},
    {"pow", {PLAIT_AS(std::pow(a, b))}},
    {"atan2", {PLAIT_AS(std::atan2(a, b))}},
    {"hypot", {PLAIT_AS(std::hypot(a, b))}},
    {"maximum", {PLAIT_AS(std::isunordered(a, b) ? kNan : std::fmax(a, b))}},
    {"minimum", {PLAIT_AS(std::isunordered(a, b) ? kNan : std::fmin(a, b))}},
    {"equal", {PLAIT_AS(!std::isunordered(a, b) && !std::islessgreater(a, b))}},
    {"not_equal", {PLAIT_AS(std::isunordered(a, b) || std::islessgreater(a, b))}},
    {"less", {PLAIT_AS(std::isless(a, b))}},
    {"less_equal", {PLAIT_AS(std::islessequal(a, b))}},
    {"greater", {PLAIT_AS(std::isgreater(a, b))}},
    {"greater_equal", {PLAIT_AS(std::isgreaterequal(a, b))}},
    {"logical_and", {PLAIT_AS(a + b == 2), &kTruths}},
    {"logical_or", {PLAIT_AS(a + b > 0), &kTruths}},
    {"bitwise_and", {PLAIT_AS(std::lround(a) & std::lround(b)), &kBits}},
    {"bitwise_or", {PLAIT_AS(std::lround(a) | std::lround(b)), &kBits}},
    {"bitwise_xor", {PLAIT_AS(std::lround(a) ^ std::lround(b)), &kBits}},
};

#undef PLAIT_AS

// Both operands over all pairs of points. A unary op reads the first.
Trial trial_at_points(const std::string& name, const Points& points, DType dtype) {
  std::vector<double> first;
  std::vector<double> second;
  for (const double a : points.values) {
    for (const double b : points.values) {
      first.push_back(a);
      second.push_back(b);
    }
  }
  const TensorType type = {dtype, {std::ssize(first)}};
  const internal::Op op = internal::find_op(name).value();
  const auto apply = [&](const Tensors& x) {
    const internal::Call call(info(op).name, TensorArg(x[0]));
    const std::vector<Operand> operands(x.begin(), x.begin() + std::ssize(info(op).operands));
    return internal::record(op, operands);
  };
  const Arrays inputs = {make_array(type, first), make_array(type, second)};
  return {name, value_of(capture(apply, inputs)), inputs};
}

class KnownValues : public BackendTest {};
PLAIT_INSTANTIATE_ON_BACKENDS(KnownValues);

TEST_P(KnownValues, ElementwiseOpsMatchTheirDefinitions) {
  Trials trials;
  for (const auto& [name, definition] : kDefinitions) {
    for (const DType dtype : definition.points->dtypes) {
      trials.push_back(trial_at_points(name, *definition.points, dtype));
    }
  }
  const std::vector<Arrays> results = run_together(trials, {.device = device()});
  for (size_t i = 0; i < trials.size(); ++i) {
    const auto& [name, graph, inputs] = trials[i];
    std::vector<double> expected = values_of(inputs[0]);
    const std::vector<double> second = values_of(inputs[1]);
    for (size_t k = 0; k < expected.size(); ++k) {
      expected[k] = kDefinitions.at(name).value(expected[k], second[k]);
    }
    const Array& actual = results[i][0];
    // CUDA promises its functions to 4 units in the last place. A half is rounded from an f32.
    const double units = is_half(actual.dtype()) ? 1 : 4;
    const double underflow = std::numeric_limits<float>::min();
    EXPECT_TRUE(is_within(actual, make_array(actual.type(), expected), underflow,
                          units * epsilon_of(actual.dtype())))
        << name << " of " << inputs[0].dtype();
  }
}

TEST_P(KnownValues, IntegersWrap) {
  const Array x = make_array({i32, {2}}, {2147483647, -2147483648.0});
  const Arrays y = run([](const Tensor& t) { return Tensors{t + 1, -t, abs(t), t * 2}; }, x);
  EXPECT_TRUE(is_identical(
      y, {make_array(x.type(), {-2147483648.0, -2147483647}),
          make_array(x.type(), {-2147483647, -2147483648.0}),
          make_array(x.type(), {2147483647, -2147483648.0}), make_array(x.type(), {-2, 0})}));
}

TEST_P(KnownValues, FloatsSaturateAsIntegers) {
  const Array x = make_array({f32, {5}}, {-kInfinity, -1.9, kNan, 300.9, 1e20});
  const Arrays y = run([](const Tensor& t) { return Tensors{cast(t, u8), cast(t, i32)}; }, x);
  EXPECT_TRUE(is_identical(y, {make_array({u8, {5}}, {0, 0, 0, 255, 255}),
                               make_array({i32, {5}}, {-2147483648.0, -1, 0, 300, 2147483647})}));
}

// Finite differences cannot check this one.
TEST_P(KnownValues, StopGradientHidesAFactor) {
  const Array x = make_array({f32, {2}}, {3, -5});
  const auto loss = [](const Tensor& t) { return sum(stop_gradient(t) * t); };
  EXPECT_TRUE(is_identical(run(grad(loss), x)[0], x));
}

TEST(Coverage, EveryElementwiseOpHasKnownValues) {
#define PLAIT_UNARY(name, ...) EXPECT_TRUE(kDefinitions.contains(#name));
#define PLAIT_BINARY PLAIT_UNARY
#include "plait/graph/elementwise.def"
}

}  // namespace
}  // namespace plait::test
