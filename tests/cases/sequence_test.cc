// Products, running totals, sorting and overwriting: zeros, infinities, ties and long rows.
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
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

#define PLAIT_OF_X(...) Unary([=](const Tensor& x) { return __VA_ARGS__; })

Array row(const Values& values, DType dtype = f32) {
  return make_array({dtype, {std::ssize(values)}}, values);
}

class Sequences : public BackendAndNumericsTest {
 protected:
  static ::testing::AssertionResult gives(const Unary& fn, const Array& x, const Values& expected) {
    const Array y = run(fn, x)[0];
    return holds(y, y.type(), expected);
  }
};

TEST_P(Sequences, ProductsHaveTheRightDerivativesAtZeros) {
  const Unary product = PLAIT_OF_X(prod(x));
  EXPECT_TRUE(gives(grad(product), row({2, 0, 3}), {0, 6, 0}));
  EXPECT_TRUE(gives(grad(product), row({0, 0, 3}), {0, 0, 0}));
  EXPECT_TRUE(gives(jacrev(Unary(grad(product))), row({0, 0, 3}), {0, 3, 0, 3, 0, 0, 0, 0, 0}));
  // a + a b + a b c
  const Unary running = PLAIT_OF_X(sum(cumprod(x, 0)));
  EXPECT_TRUE(gives(grad(running), row({2, 0, 3}), {1, 8, 0}));
  EXPECT_TRUE(gives(jacfwd(Unary(grad(running))), row({0, 0, 3}), {0, 4, 0, 4, 0, 0, 0, 0, 0}));
}

TEST_P(Sequences, PartialProductsDoNotLeaveTheRange) {
  EXPECT_TRUE(gives(PLAIT_OF_X(prod(x)), row({0x1p100, 0x1p-100, 0x1p100, 0x1p-100}), {1}));
  EXPECT_TRUE(gives(PLAIT_OF_X(cumprod(x, 0)), row({0, 0x1p100, 1, 0x1p100}), {0, 0, 0, 0}));
}

TEST_P(Sequences, CumsumKeepsAnInfinityFromEarlierElements) {
  Values terms(20, 1);
  terms[10] = kInfinity;
  Values totals = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10};
  totals.resize(20, kInfinity);
  EXPECT_TRUE(gives(PLAIT_OF_X(cumsum(x, 0)), row(terms), totals));
}

TEST_P(Sequences, CumsumIsExactForIntegersAndWideForHalves) {
  const Unary last = PLAIT_OF_X(select(cumsum(x, 0), 0, -1));
  EXPECT_TRUE(holds(run(last, filled_array({f16, {5000}}, 1))[0], {f16, {}}, {5000}));
  EXPECT_TRUE(holds(run(last, filled_array({u8, {300}}, 255))[0], {i64, {}}, {76500}));
  EXPECT_TRUE(
      gives(PLAIT_OF_X(cumsum(x, 0) - (int64_t{1} << 60)), row({0x1p60, 1, 1}, i64), {0, 1, 2}));
}

TEST_P(Sequences, SortingIsStableAndTakesNaNAsLargest) {
  const Array keys = row({kNan, 1, -0.0, kInfinity, 0, kNan, 1, -kInfinity});
  EXPECT_TRUE(gives(PLAIT_OF_X(argsort(x)), keys, {7, 2, 4, 1, 6, 3, 0, 5}));
  EXPECT_TRUE(gives(PLAIT_OF_X(argsort(x, {.descending = true})), keys, {0, 5, 3, 1, 6, 2, 4, 7}));
  EXPECT_TRUE(gives(PLAIT_OF_X(top_k(x, 4).values), keys, {kNan, kNan, kInfinity, 1}));
  EXPECT_TRUE(gives(PLAIT_OF_X(top_k(x, 2, {.largest = false}).indices), keys, {7, 2}));
  EXPECT_TRUE(gives(PLAIT_OF_X(top_k(x, 0).values), keys, {}));
}

// Few distinct values, among them those that the decomposition fills its blocks with.
Array tied_row(int64_t length, DType dtype) {
  const Values choices = is_float(dtype) ? Values{-kInfinity, kNan, 0, 1} : Values{0, 255};
  Random random(length);
  Values values(length);
  for (double& value : values) value = choices[random.below(std::ssize(choices))];
  return row(values, dtype);
}

// The reference sorts with the standard library.
TEST_P(Sequences, EachMethodOfSortingAgreesWithTheReference) {
  for (const auto& [length, count] :
       std::vector<std::pair<int64_t, int64_t>>{{17, 4}, {256, 256}, {257, 64}, {257, 65}}) {
    const auto firsts = [k = count](const Tensor& x) {
      return Tensors{top_k(x, k).indices, top_k(x, k, {.largest = false}).indices};
    };
    for (const Array& x :
         {tied_row(length, f16), tied_row(length, u8), filled_array({f32, {length}}, kNan)}) {
      EXPECT_TRUE(is_identical(run(firsts, x), run_on(reference(), firsts, x))) << x.type();
    }
  }
}

TEST_P(Sequences, AVocabularyCanBeSorted) {
  const auto sorted = [](const Tensor& x) { return Tensors{argsort(x), top_k(x, 50).indices}; };
  const Array x = random_array({bf16, {50257}}, 1);
  EXPECT_TRUE(is_identical(run(sorted, x), run_on(reference(), sorted, x)));
}

TEST_P(Sequences, R23_AMaximumWithAnIndexSendsTheGradientToThatIndex) {
  const Array tied = row({1, 5, 5, 1});
  EXPECT_TRUE(gives(grad(PLAIT_OF_X(max_with_index(x, 0).values)), tied, {0, 1, 0, 0}));
  EXPECT_TRUE(gives(grad(PLAIT_OF_X(min_with_index(x, 0).values)), tied, {1, 0, 0, 0}));
  EXPECT_TRUE(gives(grad(PLAIT_OF_X(sum(top_k(x, 3).values))), tied, {1, 1, 1, 0}));
}

TEST_P(Sequences, TheLastUpdateOfAPlaceWinsAndGetsTheGradient) {
  const auto overwrite = [](const Tensor& base, const Tensor& updates) {
    return scatter(base, 0, constant(row({2, 0, 2, 2}, u8)), updates);
  };
  EXPECT_TRUE(gives(PLAIT_OF_X(overwrite(full({3}, 9), x)), row({kNan, 2, 3, 4}), {2, 9, 4}));
  EXPECT_TRUE(
      gives(grad(PLAIT_OF_X(sum(overwrite(ones({3}), x)))), row({1, 2, 3, 4}), {0, 1, 0, 1}));
  EXPECT_TRUE(gives(grad(PLAIT_OF_X(sum(overwrite(x, ones({}))))), row({1, 2, 3}), {0, 1, 0}));
  EXPECT_TRUE(gives(PLAIT_OF_X(scatter(x, 0, zeros({2}, i64), iota(2))), row({7, 8}), {1, 8}));
  EXPECT_TRUE(gives(PLAIT_OF_X(scatter(x, 0, iota(0), ones({}))), row({7, 8}), {7, 8}));
  for (const int index : {-1, 2}) {
    const Unary outside = PLAIT_OF_X(scatter(x, 0, full({1}, index, i32), ones({})));
    EXPECT_THAT([&] { run(outside, row({7, 8})); },
                ThrowsMessage<std::runtime_error>(HasSubstr("must be in [0, 2)")));
  }
}

TEST_P(Sequences, RearrangingFollowsNumPy) {
  const Array abc = row({1, 2, 3});
  EXPECT_TRUE(gives(PLAIT_OF_X(tile(x, {2})), abc, {1, 2, 3, 1, 2, 3}));
  EXPECT_TRUE(gives(PLAIT_OF_X(repeat_interleave(x, 2, 0)), abc, {1, 1, 2, 2, 3, 3}));
  EXPECT_TRUE(gives(PLAIT_OF_X(repeat_interleave(x, 0, 0)), abc, {}));
  EXPECT_TRUE(gives(PLAIT_OF_X(roll(x, 4, 0)), abc, {3, 1, 2}));
  EXPECT_TRUE(gives(PLAIT_OF_X(roll(x, -1, 0)), abc, {2, 3, 1}));
  EXPECT_TRUE(gives(PLAIT_OF_X(split(x, {1, 2})[1]), abc, {2, 3}));
}

TEST_P(Sequences, ResizingFollowsPyTorch) {
  const Array line = row({0, 8, 24});
  EXPECT_TRUE(gives(PLAIT_OF_X(upsample_nearest(x, {5})), line, {0, 0, 8, 8, 24}));
  EXPECT_TRUE(gives(PLAIT_OF_X(upsample_linear(x, {6})), line, {0, 2, 6, 12, 20, 24}));
  EXPECT_TRUE(gives(PLAIT_OF_X(upsample_linear(x, {5}, {true})), line, {0, 4, 8, 16, 24}));
  EXPECT_TRUE(gives(PLAIT_OF_X(upsample_linear(x, {1}, {true})), line, {0}));
  EXPECT_TRUE(gives(PLAIT_OF_X(adaptive_avg_pool(x, {2})), line, {4, 16}));
}

TEST_P(Sequences, R20_EveryNormHasAZeroGradientAtZero) {
  for (const double order : {1.0, 1.5, 2.0, 3.0, kInfinity}) {
    const Unary length = PLAIT_OF_X(vector_norm(x, order));
    EXPECT_TRUE(gives(grad(length), row({0, 0}), {0, 0})) << order;
    EXPECT_TRUE(is_close(run(grad(length), row({0, -2}))[0], row({0, -1}))) << order;
    EXPECT_TRUE(gives(length, row({}), {0})) << order;
    EXPECT_TRUE(gives(length, row({1, -kInfinity}), {kInfinity})) << order;
  }
  EXPECT_TRUE(gives(PLAIT_OF_X(normalize(x)), row({0, 0}, f16), {0, 0}));
  EXPECT_TRUE(gives(PLAIT_OF_X(cosine_similarity(x, ones_like(x))), row({0, 0}, f16), {0}));
}

TEST_P(Sequences, HighPowersInANormDoNotOverflow) {
  EXPECT_TRUE(is_close(run(PLAIT_OF_X(vector_norm(x, 10)), row({1e30, -1e30}))[0],
                       floats({}, {1e30 * std::pow(2, 0.1)})));
}

TEST_P(Sequences, ErfinvIsAccurateNextToOne) {
  const Values points = {1 - 0x1p-53, 1 - 0x1p-24, 0.999, 0.75};
  const Values found = values_of(run(PLAIT_OF_X(erfinv(x)), row(points, f64))[0]);
  // An error of one part in 1e15 changes erfc by up to 70 parts here.
  for (size_t i = 0; i < points.size(); ++i) {
    EXPECT_NEAR(std::erfc(found[i]) / (1 - points[i]), 1, 1e-13);
  }
}

PLAIT_INSTANTIATE_ON_BACKENDS_AND_NUMERICS(Sequences);

TEST(BadSequenceOp, IsRejectedAtItsLine) {
  const auto x = [] { return zeros({2, 3}); };
  EXPECT_REJECTED(cumsum(x(), 2), "cumsum:", "axis 2", "f32[2,3]");
  EXPECT_REJECTED(sort(zeros({})), "sort:", "no axes");
  EXPECT_REJECTED(top_k(x(), 4), "top_k:", "4 of the 3", "f32[2,3]");
  EXPECT_REJECTED(max_with_index(zeros({0}), 0), "max_with_index:", "empty");
  EXPECT_REJECTED(scatter(x(), 0, iota(3), x()), "scatter:", "i64[3]", "rank");
  EXPECT_REJECTED(scatter(x(), 0, x(), x()), "scatter:", "integers");
  EXPECT_REJECTED(scatter(x(), 0, zeros({1, 3}, i64), x()), "scatter:", "f32[2,3]", "[1,3]");
  EXPECT_REJECTED(index_add(x(), 0, iota(1), x()), "index_add:", "[1,3]");
  EXPECT_REJECTED(vector_norm(x(), 0), "vector_norm:", "at least 1");
  EXPECT_REJECTED(vector_norm(iota(2), 2), "vector_norm:", "floats");
  EXPECT_REJECTED(normalize(x(), {.epsilon = -1}), "normalize:", "epsilon");
  EXPECT_REJECTED(cosine_similarity(x(), zeros({2})), "cosine_similarity:", "f32[2]");
  EXPECT_REJECTED(dot(x(), x()), "dot:", "matmul");
  EXPECT_REJECTED(outer(iota(2), x()), "outer:", "vectors");
  EXPECT_REJECTED(upsample_nearest(x(), {1, 2, 3}), "upsample_nearest:", "[1,2,3]");
  EXPECT_REJECTED(adaptive_avg_pool(x(), {0}), "adaptive_avg_pool:", "[0]");
  EXPECT_REJECTED(split(x(), {1, 1}, 1), "split:", "[1,1]", "f32[2,3]");
  EXPECT_REJECTED(chunk(x(), 2, 1), "chunk:", "split");
  EXPECT_REJECTED(tile(x(), {-1}), "tile:", "negative");
}

}  // namespace
}  // namespace plait::test
