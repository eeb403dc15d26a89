// No example moves a clipped sum by more than its bound, however the sum is planned.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "plait/exec/plan/ir/text.h"
#include "plait/exec/plan/plan.h"
#include "plait/plait.h"
#include "plait/tests/plan/simulator.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

using Tensors = std::vector<Tensor>;
using Values = std::vector<double>;

constexpr double kLimit = 1.001;

double norm_of(const Array& array) {
  double squares = 0;
  for (const double element : values_of(array)) squares += element * element;
  return std::sqrt(squares);
}

// A plan for CUDA has other arithmetic than one for the CPU, and `reference()` stands for running
// it on the host.
class ClippingBound : public BackendTest {
 protected:
  static Arrays run_factored(const Graph& graph, const Arrays& inputs) {
    const bool is_simulated = device() == reference();
    const CompileOptions options = {.device = is_simulated ? cuda(0) : device(),
                                    .numerics = Numerics::relaxed};
    const internal::Plan plan = make_plan(graph, internal::plan_options_for(graph, options));
    EXPECT_NE(to_string(plan).find("per-sample norm"), std::string::npos);
    EXPECT_NE(to_string(plan).find("per-sample sum"), std::string::npos);
    return is_simulated ? simulate(plan, inputs) : test::run_graph(graph, inputs, options);
  }

  // The clipped sum and the norms of two examples whose gradients are x'g. Values left out are 0.
  static Arrays clipped(DType dtype, int64_t tokens, int64_t width, Values x, Values g) {
    const auto step = [](const Tensor& xs, const Tensor& gs) {
      return clip_and_sum(einsum("btr,btc->brc", {xs, gs}), 1);
    };
    const TensorType left = {dtype, {2, tokens, width}};
    const TensorType right = {dtype, {2, tokens, 256}};
    x.resize(left.num_elements());
    g.resize(right.num_elements());
    return run_factored(value_of(capture(step, left, right)),
                        {make_array(left, x), make_array(right, g)});
  }

  // The same for two tokens, in which every feature is the same.
  static double contribution(const Values& x, const Values& g) {
    const auto spread = [](const Values& pair) {
      Values values(256, pair[0]);
      values.resize(512, pair[1]);
      return values;
    };
    return norm_of(clipped(bf16, 2, 256, spread(x), spread(g))[0]);
  }
};
PLAIT_INSTANTIATE_ON_BACKENDS(ClippingBound);

// These tokens cancel to 1 part in 128 or 256. Only the CPU's f64 can prove their norms to 1%.
TEST_P(ClippingBound, HoldsWhereTokensCancel) {
  // Gram matrices in bf16 give the first a norm of 0. A scaled factor that is rounded to bf16 gives
  // the others up to 1.25.
  for (const double moved :
       {contribution({1, 1.0078125}, {1, -1}), contribution({1, 1}, {193, -190}),
        contribution({193, -190}, {1, 1})}) {
    EXPECT_LE(moved, kLimit);
    EXPECT_GE(moved, device() == cpu() ? 0.99 : 0.4);
  }
}

// The first feature is so large that the others' squares are lost beside it, and then it cancels.
TEST_P(ClippingBound, HoldsWhereWideFactorsLoseSmallTerms) {
  for (const DType dtype : {f32, bf16}) {
    for (const int64_t width : {256, 2000, 9001}) {
      Values x;
      Values g;
      for (int token = 0; token < 16; ++token) {
        const double sign = token % 2 == 0 ? 1 : -1;
        x.push_back(1.25);
        x.resize(x.size() + width - 1, sign * 2.4e-4);
        g.resize(g.size() + 256, sign * 100);
      }
      EXPECT_LE(norm_of(clipped(dtype, 16, width, x, g)[0]), kLimit) << dtype << " " << width;
    }
  }
}

// Two nearly equal tokens with opposite gradients.
TEST_P(ClippingBound, HoldsWhereTheNormIsLostInRounding) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Random random(seed);
    Values x(512);
    Values g(512);
    for (size_t i = 0; i < 256; ++i) {
      x[i] = random.uniform(-100, 100);
      x[256 + i] = x[i] + std::ldexp(random.uniform(-100, 100), -2 - static_cast<int>(seed));
      g[i] = random.uniform(-100, 100);
      g[256 + i] = -g[i];
    }
    EXPECT_LE(norm_of(clipped(seed < 6 ? bf16 : f32, 2, 256, x, g)[0]), kLimit) << "seed " << seed;
  }
}

TEST_P(ClippingBound, LeavesTheNormsOfOrdinaryExamplesAlone) {
  for (const int64_t width : {256, 9001}) {
    const Array x = random_array({bf16, {2, 8, width}}, 1);
    const Array g = random_array({bf16, {2, 8, 256}}, 2);
    const auto norms = [](const Tensor& xs, const Tensor& gs) {
      return norm2(einsum("btr,btc->brc", {cast(xs, f32), cast(gs, f32)}), {1, 2});
    };
    EXPECT_TRUE(is_close(clipped(bf16, 8, width, values_of(x), values_of(g))[1],
                         run_on(cpu(), norms, x, g)[0]));
  }
}

TEST_P(ClippingBound, AnExampleThatIsNotFiniteAddsNothing) {
  const Values good = values_of(random_array({bf16, {2, 256}}, 1));
  const Arrays alone = clipped(bf16, 2, 256, good, good);
  for (const double bad : {std::nan(""), std::numeric_limits<double>::infinity(), 1e30}) {
    Values ordinary = good;
    ordinary.resize(1024, 1);
    Values spoilt = ordinary;
    spoilt[600] = bad;
    for (const Arrays& both :
         {clipped(bf16, 2, 256, spoilt, ordinary), clipped(bf16, 2, 256, ordinary, spoilt)}) {
      EXPECT_TRUE(is_identical(both[0], alone[0])) << bad;
      EXPECT_FALSE(std::isfinite(values_of(both[1])[1])) << bad;
    }
  }
}

// So many tokens that the head's gradient is made in full. The embedding's rows take it away again,
// but for a share `rest`.
TEST_P(ClippingBound, HoldsWhereAnEmbeddingCancelsItsHead) {
  constexpr int64_t kRows = 2000;
  constexpr int64_t kTokens = 96;
  const auto step = [](const Tensor& ids, const Tensor& g, const Tensor& rest) {
    const Tensor head = einsum("btr,btc->brc", {cast(ids == iota(kRows), f32), g});
    const Tensor table = zeros({2, kRows, g.size(2)});
    return clip_and_sum(head + scatter_add(table, 1, ids, g * (rest - 1)), 1);
  };
  Arrays inputs = {random_array({i64, {2, kTokens, 1}}, 1, 0, 40),
                   random_array({f32, {2, kTokens, 40}}, 2, -1e6, 1e6), filled_array({f32, {}}, 0)};
  Values g = values_of(inputs[1]);
  std::fill(g.begin() + kTokens * 40, g.end(), 0);
  inputs[1] = make_array(inputs[1].type(), g);
  const Graph graph = value_of(capture(step, inputs[0], inputs[1], inputs[2]));
  for (const double rest : {3.0, 1e-2, 1e-4, 1e-6, 0.0}) {
    inputs[2] = filled_array({f32, {}}, rest);
    const Arrays results = run_factored(graph, inputs);
    EXPECT_LE(norm_of(results[0]), kLimit) << rest;
    if (rest == 3) {
      EXPECT_TRUE(is_close(results, run_reference(graph, inputs)));
    }
  }
}

// A sum of 4,096 alike examples in bf16 moves in steps of more than 3.
TEST_P(ClippingBound, HoldsForHalfPrecisionParameters) {
  const auto total = [](const Tensor& gradients) { return clip_and_sum(gradients, 1).first; };
  Values gradients(size_t{4096} * 16, 1);
  const Array with_all = run(total, make_array({bf16, {4096, 16}}, gradients))[0];
  std::fill_n(gradients.begin(), 16, std::nan(""));
  const Array without_one = run(total, make_array({bf16, {4096, 16}}, gradients))[0];
  EXPECT_TRUE(is_identical(with_all, filled_array({f32, {16}}, 1024)));
  EXPECT_TRUE(is_identical(without_one, filled_array({f32, {16}}, 1023.75)));
}

}  // namespace
}  // namespace plait::test
