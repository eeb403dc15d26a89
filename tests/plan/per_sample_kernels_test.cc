// Hopper's kernels for per-sample gradients: their weighted sum, and their norms. The factors are
// small integers and the weights powers of 2, so every order of summing gives the same bits.
#include <gmock/gmock.h>

#include <cmath>
#include <ostream>

#include "plait/exec/plan/ir/text.h"
#include "plait/exec/plan/plan.h"
#include "plait/plait.h"
#include "plait/tests/plan/simulator.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

struct Sizes {
  DType dtype;
  int64_t examples;
  int64_t tokens;
  int64_t rows;
  int64_t columns;
};

void PrintTo(const Sizes& sizes, std::ostream* out) {
  *out << sizes.dtype << "_" << sizes.examples << "_" << sizes.tokens << "_" << sizes.rows << "_"
       << sizes.columns;
}

// Example 1 is masked, and NaN. The result is needed both ways round.
std::pair<Tensor, Tensor> totals(const Tensor& a, const Tensor& g, const Tensor& weights) {
  const Tensor counts = reshape(iota(a.size(0)) != 1, {-1, 1, 1});
  const Tensor spoilt = where(counts, a, NAN);
  const auto total = [&](const Tensor& each) {
    return sum(where(counts, cast(each, f32), 0) * reshape(weights, {-1, 1, 1}), 0);
  };
  return {total(einsum("btr,btc->brc", {spoilt, g})),
          total(swap_axes(einsum("btr,btc->brc", {spoilt, -g}), 1, 2))};
}

Arrays factors_of(const Sizes& sizes) {
  const auto integers = [&](int64_t width, uint64_t seed) {
    return converted(random_array({i32, {sizes.examples, sizes.tokens, width}}, seed, -1, 2),
                     sizes.dtype);
  };
  return {integers(sizes.rows, 1), integers(sizes.columns, 2)};
}

Arrays run_kernel(const std::string& name, const Graph& graph, const Arrays& inputs, bool on_gpu) {
  const CompileOptions options = {.device = cuda(0), .numerics = Numerics::relaxed};
  const internal::Plan plan = make_plan(graph, internal::plan_options_for(graph, options));
  EXPECT_THAT(to_string(plan), ::testing::HasSubstr(name + " kernel"));
  return on_gpu ? run_graph(graph, inputs, options) : simulate(plan, inputs);
}

void expect_exact(const Sizes& sizes, bool on_gpu) {
  std::vector<double> weights(sizes.examples);
  for (size_t i = 0; i < weights.size(); ++i)
    weights[i] = std::ldexp(1, static_cast<int>(i % 5) - 2);
  Arrays inputs = factors_of(sizes);
  inputs.push_back(make_array({f32, {sizes.examples}}, weights));
  const Graph graph = value_of(capture(totals, inputs[0], inputs[1], inputs[2]));
  const Arrays actual = run_kernel("weighted_matmul", graph, inputs, on_gpu);
  const Arrays expected = run_graph(graph, inputs, {.device = cpu()});
  for (size_t i = 0; i < 2; ++i) EXPECT_EQ(values_of(actual[i]), values_of(expected[i])) << i;
}

// The last example is NaN, which must not reach those that share its block.
void expect_norms(const Sizes& sizes, bool on_gpu) {
  const auto squares = [](const Tensor& a, const Tensor& g) {
    const Tensor spoilt = where(reshape(iota(a.size(0)) + 1 < a.size(0), {-1, 1, 1}), a, NAN);
    return sum(square(cast(einsum("btr,btc->brc", {spoilt, g}), f32)), {1, 2});
  };
  const Arrays inputs = factors_of(sizes);
  const Graph graph = value_of(capture(squares, inputs[0], inputs[1]));
  const std::vector<double> actual = values_of(run_kernel("gram_sums", graph, inputs, on_gpu)[0]);
  const std::vector<double> expected = values_of(run_graph(graph, inputs, {.device = cpu()})[0]);
  for (size_t i = 0; i + 1 < actual.size(); ++i) {
    EXPECT_GE(actual[i], expected[i] * (1 - 1e-4)) << i;
    EXPECT_LE(actual[i], expected[i] * 1.004) << i;
  }
  EXPECT_TRUE(std::isnan(actual.back()));
}

TEST(GramSums, CoverEachExample) { expect_norms({bf16, 23, 3, 99, 250}, /*on_gpu=*/false); }

TEST(WeightedMatmul, CoversEachElementAndExampleOnce) {
  for (const Sizes& sizes : {Sizes{bf16, 470, 9, 13, 11}, Sizes{f16, 3, 65, 136, 72}})
    expect_exact(sizes, /*on_gpu=*/false);
}

class WeightedMatmulOnGpu : public ::testing::TestWithParam<Sizes> {
 protected:
  void SetUp() override { require_device(cuda(0)); }
};
INSTANTIATE_TEST_SUITE_P(cuda, WeightedMatmulOnGpu,
                         ::testing::Values(Sizes{bf16, 70, 9, 21, 35}, Sizes{f16, 3, 65, 136, 72},
                                           Sizes{bf16, 531, 16, 256, 1160},
                                           Sizes{bf16, 9, 31, 256, 200},
                                           Sizes{bf16, 97, 49, 512, 64},
                                           Sizes{f16, 5, 196, 1031, 384},
                                           Sizes{bf16, 4, 128, 2304, 3073}),
                         ::testing::PrintToStringParamName());

TEST(GramSums, GiveTheNormsOn_cuda) {
  require_device(cuda(0));
  if (IsSkipped()) return;
  for (const Sizes& sizes : {Sizes{bf16, 23, 3, 99, 250}, Sizes{bf16, 131, 1, 256, 264},
                             Sizes{f16, 9, 16, 520, 384}, Sizes{bf16, 5, 49, 1031, 640},
                             Sizes{bf16, 3, 65, 1024, 1096}, Sizes{bf16, 4, 128, 1536, 2048}}) {
    SCOPED_TRACE(::testing::PrintToString(sizes));
    expect_norms(sizes, /*on_gpu=*/true);
  }
}

TEST_P(WeightedMatmulOnGpu, GivesTheExactSum) { expect_exact(GetParam(), /*on_gpu=*/true); }

}  // namespace
}  // namespace plait::test
