// What plans for a GPU look like. The laws check the numbers that they give.
#include "plait/exec/plan/plan.h"
#include "plait/exec/plan/ir/text.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <string>

#include "plait/exec/codegen/cuda_source.h"
#include "plait/exec/codegen/schedule.h"
#include "plait/plait.h"
#include "plait/tests/support/backends.h"

namespace plait::internal {
namespace {

using test::value_of;

template <class Fn, class... Types>
Plan cuda_plan(const Fn& fn, const Types&... types) {
  return make_plan(value_of(capture(fn, types...)), {.target = internal::kH100});
}

template <class Work>
int64_t count(const Plan& plan) {
  return std::ranges::count_if(plan.steps,
                               [](const Step& step) { return step.as<Work>() != nullptr; });
}

const Kernel& only_kernel(const Plan& plan) {
  EXPECT_EQ(plan.steps.size(), 1) << to_string(plan);
  EXPECT_EQ(plan.arena_bytes, 0);
  return std::get<Kernel>(plan.steps.at(0).work);
}

TEST(Plan, ElementwiseOpsAndViewsAreOneKernelWithWideAccesses) {
  const auto fn = [](const Tensor& x) {
    const Tensor y = tanh(reshape(x, {512, 2048}) * 2 + 1);
    return std::pair(y * y, relu(y));
  };
  const Plan plan = cuda_plan(fn, TensorType{bf16, {1024, 1024}});
  EXPECT_EQ(choose_row_schedule(only_kernel(plan), kH100).row_lanes, 8);
}

TEST(Plan, SoftmaxIsOneKernelThatKeepsItsRowInRegisters) {
  const Plan plan =
      cuda_plan([](const Tensor& x) { return softmax(x); }, TensorType{f16, {4096, 1024}});
  const Kernel& kernel = only_kernel(plan);
  EXPECT_EQ(split_into_phases(kernel).phases.size(), 3);
  EXPECT_TRUE(choose_row_schedule(kernel, kH100).resident);
}

TEST(Plan, GroupNormWithItsActivationIsOneKernel) {
  const auto fn = [](const Tensor& x, const Tensor& w) { return relu(group_norm(x, 32, w, w)); };
  const Plan plan = cuda_plan(fn, TensorType{bf16, {128, 64, 32, 32}}, TensorType{bf16, {64}});
  EXPECT_EQ(only_kernel(plan).columns, 2 * 32 * 32);
}

TEST(Plan, ALongColumnSumHasTwoStagesThatReadAlongRows) {
  const Plan plan =
      cuda_plan([](const Tensor& x) { return sum(x, 0); }, TensorType{f32, {65536, 64}});
  ASSERT_EQ(plan.steps.size(), 2) << to_string(plan);
  EXPECT_TRUE(choose_row_schedule(std::get<Kernel>(plan.steps[0].work), kH100).row_threads_fastest);
}

TEST(Plan, ATransposeGoesThroughATile) {
  const Plan plan = cuda_plan([](const Tensor& x) { return swap_axes(x, 0, 1) + 1; },
                              TensorType{f32, {300, 500}});
  EXPECT_TRUE(choose_transpose_schedule(only_kernel(plan)).has_value());
}

TEST(Plan, AProductReadsTransposedAndSlicedOperandsInPlace) {
  const auto fn = [](const Tensor& a, const Tensor& b) {
    return matmul(swap_axes(a, 0, 1), slice(b, 1, 128, 384));
  };
  const Plan plan = cuda_plan(fn, TensorType{bf16, {256, 128}}, TensorType{bf16, {256, 512}});
  ASSERT_EQ(plan.steps.size(), 1) << to_string(plan);
  EXPECT_EQ(plan.steps[0].as<Gemm>()->lhs, (MatrixStrides{0, 1, 128}));
  EXPECT_EQ(plan.steps[0].arguments[1].offset, 128);
}

TEST(Plan, TheStepsOfAnUnrolledLoopShareTheirCode) {
  const auto fn = [](const Tensor& xs, const Tensor& w) {
    Tensor state = select(xs, 0, 0);
    for (int64_t time = 1; time < 12; ++time) state = tanh(matmul(state, w) + select(xs, 0, time));
    return state;
  };
  const Plan plan = cuda_plan(fn, TensorType{f64, {12, 200, 264}}, TensorType{f64, {264, 264}});
  std::set<std::string> kernels;
  for (const auto& launch : generate_cuda_source(plan).launches) {
    if (launch) kernels.insert(launch->name);
  }
  EXPECT_EQ(count<Kernel>(plan), 11);
  EXPECT_LE(kernels.size(), 2);
}

TEST(Plan, TheArenaReusesDeadBuffers) {
  const TensorType matrix = {f32, {256, 256}};
  const auto fn = [](Tensor x, const Tensor& w) {
    for (int layer = 0; layer < 20; ++layer) x = tanh(matmul(x, w));
    return x;
  };
  EXPECT_EQ(cuda_plan(fn, matrix, matrix).arena_bytes, 2 * matrix.num_bytes());
}

Graph two_layer_gradient() {
  const auto loss = [](const Tensor& w, const Tensor& x) {
    return sum(tanh(conv2d(relu(conv2d(x, w)), w)));
  };
  return value_of(capture(grad(autocast(loss, bf16)), TensorType{f32, {16, 16, 3, 3}},
                          TensorType{f32, {8, 16, 20, 20}}));
}

TEST(Plan, ActivationsStayChannelsLastBetweenConvolutions) {
  const Plan plan = make_plan(two_layer_gradient(), {.target = internal::kH100});
  EXPECT_EQ(count<Convolution>(plan), 5);
  // The casts of x and w, each activation and its derivative but the dead one, and the sum of dw.
  EXPECT_EQ(count<Kernel>(plan), 6) << to_string(plan);
}

TEST(Plan, ARefusedConvolutionBecomesAMatrixProduct) {
  const Graph graph = two_layer_gradient();
  PlanOptions options = {.target = internal::kH100, .optimizations = {.tiled_products = false}};
  for (const Step& step : make_plan(graph, options).steps) {
    if (const auto* call = step.as<Convolution>()) {
      options.refused.insert(*call);
    }
  }
  const Plan plan = make_plan(graph, options);
  EXPECT_EQ(count<Convolution>(plan), 0);
  EXPECT_EQ(count<Gemm>(plan), 5);
}

// A walk that recursed over all of the nodes would overflow the stack.
TEST(Plan, ALongChainIsCutIntoBoundedKernels) {
  const auto fn = [](Tensor x) {
    for (int i = 0; i < 5000; ++i) x = flip(x, 0) + 1;
    return x;
  };
  const Array x = test::make_array({f32, {3}}, {1, 2, 3});
  EXPECT_EQ(test::values_of(test::run_on(cpu(), fn, x)[0]),
            (std::vector<double>{5001, 5002, 5003}));
  EXPECT_LT(count<Kernel>(cuda_plan(fn, x)), 100);
}

}  // namespace
}  // namespace plait::internal
