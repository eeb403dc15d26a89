// Plans for a cuBLASLt that lacks some kernels, or all.
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "plait/exec/plan/ir/text.h"
#include "plait/exec/plan/plan.h"
#include "plait/plait.h"
#include "plait/tests/plan/simulator.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

using internal::Gemm;
using internal::Plan;
using Tensors = std::vector<Tensor>;

std::vector<Gemm> products_of(const Plan& plan) {
  std::vector<Gemm> found;
  internal::for_each_step(plan, [&](const internal::Routine&, const internal::Step& step) {
    if (const auto* gemm = step.as<Gemm>()) found.push_back(*gemm);
  });
  return found;
}

// As the CUDA back end does, this plans again until nothing new is refused.
Plan plan_without(const Graph& graph, internal::PlanOptions options,
                  const std::function<bool(const Gemm&)>& is_refused) {
  while (true) {
    Plan plan = internal::make_plan(graph, options);
    const size_t before = options.refused.size();
    for (const Gemm& gemm : products_of(plan)) {
      if (is_refused(gemm)) options.refused.insert(internal::without_layouts(gemm));
    }
    if (options.refused.size() == before) return plan;
  }
}

// The factors are small integers, so every order of summing gives the same bits.
struct Products {
  explicit Products(DType dtype) {
    for (const Shape& shape : {Shape{70, 259}, {64, 259}, {64}, {1, 259}, {3, 5, 4100}}) {
      inputs.push_back(converted(random_array({i32, shape}, inputs.size() + 1, -1, 2), dtype));
    }
    const auto all = [](const Tensors& t) {
      const auto times = [](const Tensor& x, const Tensor& w) {
        return matmul(x, swap_axes(w, -2, -1));
      };
      return Tensors{times(t[0], t[0]),       times(t[3], t[1]),        times(t[0], t[3]),
                     times(t[4], t[4]),       times(t[1], t[1]) + t[2], linear(t[0], t[1], t[2]),
                     linear(t[3], t[1], t[2])};
    };
    graph = value_of(capture(all, inputs));
  }

  Arrays inputs;
  Graph graph;
};

TEST(RefusedProducts, AreGeneratedAndGiveTheSameResults) {
  for (const DType dtype : {bf16, f32, f64}) {
    const Products products(dtype);
    const Arrays expected = run_reference(products.graph, products.inputs);
    for (const bool tiles : {true, false}) {
      const internal::PlanOptions options = {
          .target = internal::kH100, .relaxed = tiles, .optimizations = {.tiled_products = tiles}};
      EXPECT_FALSE(products_of(internal::make_plan(products.graph, options)).empty());
      const Plan plan = plan_without(products.graph, options, [](const Gemm&) { return true; });
      EXPECT_TRUE(products_of(plan).empty()) << to_string(plan);
      EXPECT_TRUE(is_identical(simulate(plan, products.inputs), expected));
      // No buffer holds all the terms of a product.
      EXPECT_LT(plan.arena_bytes, 64 * 64 * 259);
    }
  }
}

TEST(RefusedProducts, ARefusedBiasLeavesTheProductToTheLibrary) {
  const Products products(bf16);
  const internal::PlanOptions options = {.target = internal::kH100, .relaxed = true};
  const std::vector<Gemm> before = products_of(internal::make_plan(products.graph, options));
  EXPECT_EQ(std::ranges::count(before, true, &Gemm::adds_bias), 3);
  const Plan plan = plan_without(products.graph, options, &Gemm::adds_bias);
  EXPECT_EQ(std::ranges::count(products_of(plan), true, &Gemm::adds_bias), 0);
  EXPECT_EQ(products_of(plan).size(), before.size());
  EXPECT_TRUE(is_identical(simulate(plan, products.inputs),
                           run_reference(products.graph, products.inputs)));
}

}  // namespace
}  // namespace plait::test
