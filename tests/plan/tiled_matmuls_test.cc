// Matrix products in generated kernels. The factors are small integers, so every order of summing
// gives the same bits.
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <limits>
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

using Tensors = std::vector<Tensor>;

struct Case {
  std::string name;
  std::vector<TensorType> types;
  std::function<Tensors(const Tensors&)> fn;

  Arrays inputs() const {
    Arrays arrays;
    for (const TensorType& type : types) {
      arrays.push_back(
          converted(random_array({i32, type.shape}, arrays.size() + 1, -2, 3), type.dtype));
    }
    return arrays;
  }
  Graph graph() const { return value_of(capture(fn, inputs())); }
};

void PrintTo(const Case& one, std::ostream* out) { *out << one.name; }

// Sides that fill no tile, and that allow each width of access.
Case layouts_case(DType dtype, int64_t batch, int64_t m, int64_t n, int64_t k) {
  return {absl::StrCat(to_string(dtype), "_", batch, "_", m, "_", n, "_", k),
          {{dtype, {batch, m, k}},
           {dtype, {batch, k, m}},
           {dtype, {batch, k, n}},
           {dtype, {batch, n, k}}},
          [](const Tensors& t) {
            const Tensor a = swap_axes(t[1], 1, 2);
            const Tensor b = swap_axes(t[3], 1, 2);
            return Tensors{-matmul(t[0], t[2]), -matmul(a, b)};
          }};
}

std::vector<Case> cases() {
  return {
      layouts_case(f32, 1, 167, 135, 51),
      layouts_case(f32, 3, 100, 72, 36),
      layouts_case(f32, 1, 9000, 64, 64),
      layouts_case(bf16, 1, 167, 135, 51),
      layouts_case(bf16, 40, 136, 200, 72),
      layouts_case(f16, 5, 270, 100, 52),
      {"CastWeightsAndBias",
       {{f32, {48, 80}}, {f32, {6, 56, 80}}, {f32, {6, 56}}},
       [](const Tensors& t) {
         const auto layer = [&](const Tensor& w, const Tensor& b) {
           return relu(linear(t[0], w, b));
         };
         return Tensors{vmap(autocast(layer, bf16))(t[1], t[2])};
       }},
      {"ANarrowResultOfALongSum",
       {{bf16, {40, 200, 300}}, {f32, {40, 10, 300}}},
       [](const Tensors& t) { return Tensors{matmul(t[0], swap_axes(cast(t[1], bf16), 1, 2))}; }},
      {"AFactorThatBypassesTheCache",
       {{f32, {66000, 64}}, {f32, {64, 12}}},
       [](const Tensors& t) { return Tensors{matmul(t[0], t[1])}; }},
      {"ViewsAsFactors",
       {{f32, {250, 90}}, {f32, {20, 144}}, {f32, {21, 144}}},
       [](const Tensors& t) {
         return Tensors{matmul(flip(slice(t[0], 1, 3, 44), 0), concat({t[1], t[2]}))};
       }},
      {"ComputedFactorsHaveZerosPastTheirEnds",
       {{f32, {233, 45}}, {f32, {45, 137}}},
       [](const Tensors& t) { return Tensors{matmul(t[0] + 1, t[1] + 2)}; }},
      {"SeveralOutputs",
       {{f16, {172, 40}}, {f16, {40, 148}}, {f32, {172, 148}}, {f32, {172, 1}}},
       [](const Tensors& t) {
         const Tensor y = matmul(t[0], t[1]);
         return Tensors{y, cast(y, f32) * t[2] + t[3], y > 0, sum(cast(y, f32), 0),
                        swap_axes(y * 2, 0, 1)};
       }},
      {"AFactorInTheEpilogue",
       {{f32, {840, 40}}, {f32, {40, 40}}},
       [](const Tensors& t) {
         const Tensor a = t[0] * 2;
         return Tensors{a, matmul(matmul(a, t[1]) + a, t[1]) - a};
       }},
      {"ALongSumOfAnOddLength",
       {{f32, {17011, 40}}, {f32, {17011, 24}}},
       [](const Tensors& t) { return Tensors{matmul(swap_axes(t[0], 0, 1), t[1])}; }},
      {"ALongSum",
       {{f32, {16384, 40}}, {f32, {16384, 24}}},
       [](const Tensors& t) { return Tensors{matmul(swap_axes(t[0], 0, 1), t[1])}; }},
  };
}

internal::Plan plan_of(const Graph& graph, CompileOptions options = {}) {
  options.device = cuda(0);
  options.disable.insert("gemm_epilogues");
  return internal::make_plan(graph, internal::plan_options_for(graph, options));
}

int64_t product_kernels(const internal::Plan& plan) {
  return std::ranges::count_if(plan.steps, [](const internal::Step& step) {
    const auto* kernel = std::get_if<internal::Kernel>(&step.work);
    return kernel != nullptr && kernel->matmul;
  });
}

class TiledProducts : public ::testing::TestWithParam<Case> {};
INSTANTIATE_TEST_SUITE_P(All, TiledProducts, ::testing::ValuesIn(cases()),
                         [](const auto& one) { return one.param.name; });

TEST_P(TiledProducts, ArePlannedRightly) {
  const Graph graph = GetParam().graph();
  const Arrays inputs = GetParam().inputs();
  const internal::Plan plan = plan_of(graph);
  EXPECT_GT(product_kernels(plan), 0) << to_string(plan);
  EXPECT_EQ(product_kernels(plan_of(graph, {.disable = {"tiled_products"}})), 0);
  EXPECT_TRUE(is_identical(simulate(plan, inputs), run_graph(graph, inputs, {.device = cpu()})));
}

TEST_P(TiledProducts, ChangeNoBitWhenEmulated) {
  const Graph graph = GetParam().graph();
  const Arrays inputs = GetParam().inputs();
  EXPECT_TRUE(
      is_identical(emulate(plan_of(graph), inputs), run_graph(graph, inputs, {.device = cpu()})));
}

TEST_P(TiledProducts, Compile) {
  if (!has_nvrtc()) GTEST_SKIP() << "needs NVRTC";
  EXPECT_TRUE(cuda_kernels_compile(GetParam().graph()));
}

TEST_P(TiledProducts, ChangeNoBitOn_cuda) {
  require_device(cuda(0));
  if (IsSkipped() || HasFatalFailure()) return;
  const Graph graph = GetParam().graph();
  const Arrays inputs = GetParam().inputs();
  const Arrays expected = run_graph(graph, inputs, {.device = cpu()});
  EXPECT_TRUE(is_identical(
      run_graph(graph, inputs, {.device = cuda(0), .disable = {"gemm_epilogues"}}), expected));
  EXPECT_TRUE(is_identical(
      run_graph(graph, inputs, {.device = cuda(0), .disable = {"tiled_products"}}), expected));
}

// A tile's padding must be zeros on both sides, or an infinity would make NaNs of its neighbours.
TEST(TiledProduct, KeepsAnInfinityInItsRowOn_cuda) {
  require_device(cuda(0));
  if (IsSkipped() || HasFatalFailure()) return;
  for (const DType dtype : {f32, bf16}) {
    std::vector<double> values(size_t{235} * 37, 1);
    values[37] = std::numeric_limits<double>::infinity();
    const Arrays inputs = {make_array({dtype, {235, 37}}, values),
                           filled_array({dtype, {37, 133}}, 1)};
    const auto fn = [](const Tensors& t) { return -matmul(t[0], t[1]); };
    const Graph graph = value_of(capture(fn, inputs));
    ASSERT_EQ(product_kernels(plan_of(graph)), 1);
    EXPECT_TRUE(
        is_identical(run_graph(graph, inputs, {.device = cuda(0)}), run_reference(graph, inputs)));
  }
}

TEST(TiledProduct, LeavesToTheLibraryWhatArithmeticBounds) {
  const auto fn = [](const Tensor& a, const Tensor& b) { return tanh(matmul(a, b)); };
  for (const DType dtype : {f32, bf16}) {
    const TensorType square = {dtype, {2048, 2048}};
    EXPECT_EQ(product_kernels(plan_of(value_of(capture(fn, square, square)))), 0);
  }
}

}  // namespace
}  // namespace plait::test
