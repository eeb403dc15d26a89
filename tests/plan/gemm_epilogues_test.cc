// Hopper's matmul with the kernel after it as an epilogue. The factors are small integers, so every
// order of summing gives the same bits.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <ostream>
#include <string>

#include "absl/strings/str_cat.h"
#include "plait/exec/plan/ir/text.h"
#include "plait/exec/plan/plan.h"
#include "plait/plait.h"
#include "plait/tests/plan/simulator.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"
#include "plait/tests/support/cuda_kernels.h"

namespace plait::test {
namespace {

using internal::FusedGemm;
using internal::make_plan;
using internal::Plan;
using internal::PlanOptions;
using ::testing::HasSubstr;
using Tensors = std::vector<Tensor>;

struct Case {
  std::string name;
  // For a factor by which to multiply the rows: 1 for the emulator, and more to fill a GPU.
  std::function<std::vector<TensorType>(int64_t)> types;
  std::function<Tensors(const Tensors&)> fn;
  int64_t fused = 1;

  Arrays inputs(int64_t scale) const {
    Arrays arrays;
    for (const TensorType& type : types(scale)) {
      arrays.push_back(
          converted(random_array({i32, type.shape}, arrays.size() + 1, -1, 2), type.dtype));
    }
    return arrays;
  }
};

void PrintTo(const Case& one, std::ostream* out) { *out << one.name; }

Case layouts_case(DType dtype, int64_t batch, int64_t rows, int64_t n, int64_t k) {
  return {absl::StrCat(to_string(dtype), "_", batch, "_", rows, "_", n, "_", k),
          [=](int64_t scale) -> std::vector<TensorType> {
            const int64_t m = rows * scale;
            return {{dtype, {batch, m, k}},
                    {dtype, {batch, k, m}},
                    {dtype, {batch, k, n}},
                    {dtype, {batch, n, k}}};
          },
          [](const Tensors& t) {
            return Tensors{matmul(t[0], t[2]) + 1,
                           relu(matmul(swap_axes(t[1], 1, 2), swap_axes(t[3], 1, 2)))};
          },
          2};
}

std::vector<Case> cases() {
  using Types = std::vector<TensorType>;
  return {
      layouts_case(bf16, 1, 136, 200, 72),
      layouts_case(f16, 2, 72, 56, 264),
      {"BiasAndAKeptResult",
       [](int64_t s) { return Types{{bf16, {131 * s, 328}}, {bf16, {104, 328}}, {bf16, {104}}}; },
       [](const Tensors& t) {
         const Tensor y = linear(t[0], t[1], t[2]);
         return Tensors{y, y * y};
       }},
      {"OperandsOfEachKind",
       [](int64_t s) {
         return Types{{f16, {150 * s, 24}},
                      {f16, {24, 136}},
                      {f32, {150 * s, 136}},
                      {f32, {150 * s, 1}},
                      {f16, {136}}};
       },
       [](const Tensors& t) {
         const Tensor y = matmul(t[0], t[1]) * t[4];
         return Tensors{cast(y, f32) * t[2] + t[3], y > 0};
       }},
      {"SlicesAndASharedFactor",
       [](int64_t s) { return Types{{bf16, {70 * s, 96}}, {bf16, {3, 40, 104}}}; },
       [](const Tensors& t) {
         const Tensor lhs = broadcast_to(slice(t[0], 1, 48, 88), {3, t[0].size(0), 40});
         return Tensors{-matmul(lhs, slice(t[1], 2, 8, 96))};
       }},
      {"ColumnSums",
       [](int64_t s) {
         return Types{{bf16, {256 * s, 40}}, {bf16, {40, 104}}, {bf16, {256 * s, 104}}};
       },
       [](const Tensors& t) {
         const Tensor g = matmul(t[0], t[1]) * t[2];
         return Tensors{g, sum(cast(g, f32), 0), amax(g, 0)};
       }},
      {"ColumnSumsOfShortTilesInABatch",
       [](int64_t s) { return Types{{f16, {2, 2 * (2 * s - 1), 49, 16}}, {f16, {2, 16, 72}}}; },
       [](const Tensors& t) {
         const auto totals = [](const Tensor& x, const Tensor& w) {
           return sum(cast(relu(matmul(x, w)), f32), {0, 1});
         };
         return Tensors{vmap(totals)(t[0], t[1])};
       }},
      {"APointwiseConvolutionAndItsInputGradient",
       [](int64_t s) {
         return Types{{bf16, {4 * s, 7, 8, 72}}, {bf16, {80, 72, 1, 1}}, {bf16, {4 * s, 7, 8, 80}}};
       },
       [](const Tensors& t) {
         const auto layer = [&](const Tensor& x) {
           return transpose(relu(conv2d(transpose(x, {0, 3, 1, 2}), t[1])), {0, 2, 3, 1});
         };
         const auto loss = [&](const Tensor& x) { return sum(layer(x * t[0]) * t[2]); };
         return Tensors{layer(t[0] * t[0]), grad(loss)(t[0])};
       },
       2},
  };
}

// So slow that small matmuls are worth an epilogue, and so narrow that a block takes many tiles.
PlanOptions small_hopper() {
  internal::Target target = internal::kH100;
  target.multiprocessors = 2;
  target.memory_bytes /= 1000;
  target.half_flops /= 10;
  return {.target = target};
}

std::vector<FusedGemm> fused_in(const Plan& plan) {
  std::vector<FusedGemm> found;
  for (const internal::Step& step : plan.steps) {
    if (const auto* fused = step.as<FusedGemm>()) found.push_back(*fused);
  }
  return found;
}

// As if timing had chosen `width`.
PlanOptions with_width(const Graph& graph, PlanOptions options, int64_t width) {
  for (const FusedGemm& fused : fused_in(make_plan(graph, options))) {
    options.tile_widths[fused.key()] = width;
  }
  return options;
}

class GemmEpilogues : public ::testing::TestWithParam<Case> {};
INSTANTIATE_TEST_SUITE_P(All, GemmEpilogues, ::testing::ValuesIn(cases()),
                         [](const auto& one) { return one.param.name; });

TEST_P(GemmEpilogues, ChangeNoBitWhenEmulated) {
  const Arrays inputs = GetParam().inputs(1);
  const Graph graph = value_of(capture(GetParam().fn, inputs));
  const Arrays expected = run_graph(graph, inputs, {.device = cpu()});
  for (const int64_t width : {64, 192}) {
    const Plan plan = make_plan(graph, with_width(graph, small_hopper(), width));
    EXPECT_EQ(fused_in(plan).size(), GetParam().fused) << to_string(plan);
    EXPECT_TRUE(is_identical(emulate(plan, inputs), expected)) << width;
  }
}

TEST_P(GemmEpilogues, Compile) {
  if (!has_nvrtc()) GTEST_SKIP() << "needs NVRTC";
  const Graph graph = value_of(capture(GetParam().fn, GetParam().inputs(1)));
  EXPECT_TRUE(cuda_kernels_compile(graph, with_width(graph, small_hopper(), 256)));
}

TEST_P(GemmEpilogues, ChangeNoBitOn_cuda) {
  require_device(cuda(0));
  if (IsSkipped() || HasFatalFailure()) return;
  const Arrays inputs = GetParam().inputs(331);
  const Graph graph = value_of(capture(GetParam().fn, inputs));
  const Plan plan = make_plan(graph, {.target = internal::kH100});
  EXPECT_EQ(fused_in(plan).size(), GetParam().fused) << to_string(plan);
  const Arrays expected = run_graph(graph, inputs, {.device = cpu()});
  // The first takes the planner's choice, and the second the one that timing finds.
  EXPECT_TRUE(
      is_identical(run_graph(graph, inputs, {.device = cuda(0), .deterministic = true}), expected));
  EXPECT_TRUE(is_identical(run_graph(graph, inputs, {.device = cuda(0)}), expected));
}

TEST(GemmEpilogue, HasTilesOfEachWidthAndLayoutOn_cuda) {
  require_device(cuda(0));
  if (IsSkipped() || HasFatalFailure()) return;
  for (const int64_t width : internal::kGemmTileWidths) {
    // Whole waves of such tiles, which narrower ones would not fill as well.
    const Case one = layouts_case(bf16, 1, 128 * (width == 64 ? 395 : 131) - 8, width - 8,
                                  width == 64 ? 328 : 904);
    const Arrays inputs = one.inputs(1);
    const Graph graph = value_of(capture(one.fn, inputs));
    EXPECT_THAT(to_string(make_plan(graph, {.target = internal::kH100})),
                HasSubstr(absl::StrCat("tiles of 128 x ", width)));
    EXPECT_TRUE(is_identical(run_graph(graph, inputs, {.device = cuda(0), .deterministic = true}),
                             run_graph(graph, inputs, {.device = cpu()})))
        << width;
  }
}

// With a mean of about 100 times the deviation.
TEST(GemmEpilogue, TakesABatchNormsStatistics) {
  const auto fn = [](const Tensor& x, const Tensor& w) {
    const Tensor y = cast(matmul(x, w), f32);
    return Tensors{mean(y, 0), variance(y, 0)};
  };
  const Arrays inputs = {random_array({f16, {336, 16}}, 1, 0.95, 1.05),
                         random_array({f16, {16, 72}}, 2, 9, 10)};
  const Graph graph = value_of(capture(fn, inputs[0], inputs[1]));
  const Plan plan = make_plan(graph, small_hopper());
  ASSERT_EQ(fused_in(plan).size(), 1) << to_string(plan);
  EXPECT_EQ(fused_in(plan)[0].part_lines(), 56);
  EXPECT_FALSE(fused_in(plan)[0].keeps_result);
  const Arrays expected = run_reference(graph, inputs);
  const Arrays actual = emulate(plan, inputs);
  for (size_t i = 0; i < 2; ++i) EXPECT_TRUE(is_within(actual[i], expected[i], 0, 2e-3));
}

TEST(GemmEpilogue, LeavesOtherReadersAlone) {
  const TensorType x = {bf16, {4096, 1024}};
  const TensorType w = {bf16, {1024, 4096}};
  const auto count = [&](const std::function<Tensor(const Tensor&)>& reader,
                         const PlanOptions& options = {.target = internal::kH100}) {
    const auto fn = [&](const Tensor& a, const Tensor& b) { return reader(matmul(a, b)); };
    const Graph graph = value_of(capture(fn, x, w));
    EXPECT_THAT(fused_in(make_plan(graph, with_width(graph, options, 0))), ::testing::IsEmpty());
    return fused_in(make_plan(graph, options)).size();
  };
  const auto activation = [](const Tensor& y) { return tanh(y); };
  EXPECT_EQ(count(activation), 1);
  EXPECT_EQ(count(activation, {.target = internal::gpu_most_like(80)}), 0);
  EXPECT_EQ(
      count(activation, {.target = internal::kH100,
                         .optimizations = internal::all_optimizations_but({"gemm_epilogues"})}),
      0);
  EXPECT_EQ(count([](const Tensor& y) { return softmax(y, 1); }), 0);
  EXPECT_EQ(count([](const Tensor& y) { return y + flip(y, 0); }), 0);
  EXPECT_EQ(count([](const Tensor& y) { return y + swap_axes(y, 0, 1); }), 0);
}

}  // namespace
}  // namespace plait::test
