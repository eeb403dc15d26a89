// Hopper's sum of weighted per-sample gradients. The factors are small integers and the weights
// powers of 2, so every order of summing gives the same bits.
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

void expect_exact(const Sizes& sizes, bool on_gpu) {
  const auto integers = [](const TensorType& type, uint64_t seed) {
    return converted(random_array({i32, type.shape}, seed, -1, 2), type.dtype);
  };
  std::vector<double> weights(sizes.examples);
  for (size_t i = 0; i < weights.size(); ++i)
    weights[i] = std::ldexp(1, static_cast<int>(i % 5) - 2);
  const Arrays inputs = {integers({sizes.dtype, {sizes.examples, sizes.tokens, sizes.rows}}, 1),
                         integers({sizes.dtype, {sizes.examples, sizes.tokens, sizes.columns}}, 2),
                         make_array({f32, {sizes.examples}}, weights)};
  const Graph graph = value_of(capture(totals, inputs[0], inputs[1], inputs[2]));
  const CompileOptions options = {.device = cuda(0), .numerics = Numerics::relaxed};
  const internal::Plan plan = make_plan(graph, internal::plan_options_for(graph, options));
  ASSERT_THAT(to_string(plan), ::testing::HasSubstr("weighted_matmul kernel"));
  const Arrays actual = on_gpu ? run_graph(graph, inputs, options) : simulate(plan, inputs);
  const Arrays expected = run_graph(graph, inputs, {.device = cpu()});
  for (size_t i = 0; i < 2; ++i) EXPECT_EQ(values_of(actual[i]), values_of(expected[i])) << i;
}

TEST(WeightedMatmul, CoversEachElementAndExampleOnce) {
  for (const Sizes& sizes : {Sizes{bf16, 70, 9, 21, 35}, Sizes{f16, 3, 65, 136, 72}})
    expect_exact(sizes, /*on_gpu=*/false);
}

class WeightedMatmulOnGpu : public ::testing::TestWithParam<Sizes> {
 protected:
  void SetUp() override { require_device(cuda(0)); }
};
INSTANTIATE_TEST_SUITE_P(cuda, WeightedMatmulOnGpu,
                         ::testing::Values(Sizes{bf16, 70, 9, 21, 35}, Sizes{f16, 3, 65, 136, 72},
                                           Sizes{bf16, 131, 16, 256, 1160},
                                           Sizes{bf16, 9, 31, 256, 200},
                                           Sizes{bf16, 37, 49, 512, 64},
                                           Sizes{f16, 5, 196, 1031, 384},
                                           Sizes{bf16, 4, 128, 2304, 3073}),
                         ::testing::PrintToStringParamName());

TEST_P(WeightedMatmulOnGpu, GivesTheExactSum) { expect_exact(GetParam(), /*on_gpu=*/true); }

}  // namespace
}  // namespace plait::test
