// Products with a long axis that is no multiple of 8, as the vocabulary of a language model is.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "plait/exec/plan/plan.h"
#include "plait/exec/report.h"
#include "plait/plait.h"
#include "plait/tests/plan/simulator.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

using Tensors = std::vector<Tensor>;

constexpr int64_t kWords = 1027;

// The factors are small integers, so every order of summing gives the same bits.
struct Head {
  Head() {
    for (const Shape& shape : {Shape{2, 64, 128}, {kWords, 128}, {kWords}, {2, 64, kWords}}) {
      inputs.push_back(converted(random_array({i32, shape}, inputs.size() + 1, -2, 3), bf16));
    }
    const auto both_passes = [](const Tensors& t) {
      const auto layer = [](const Tensor& x, const Tensor& w) {
        return matmul(x, swap_axes(w, 0, 1));
      };
      const auto [y, pullback] = vjp(layer, t[0], t[1]);
      const auto [dx, dw] = pullback(t[3]);
      return Tensors{y, dx, dw, linear(t[0], t[1], t[2])};
    };
    graph = value_of(capture(both_passes, inputs));
  }

  static CompileOptions options(bool aligned) {
    CompileOptions options = {.device = cuda(0), .disable = {"tiled_products"}};
    if (!aligned) options.disable.insert("aligned_products");
    return options;
  }
  internal::Plan plan(bool aligned) const {
    return internal::make_plan(graph, internal::plan_options_for(graph, options(aligned)));
  }

  Arrays inputs;
  Graph graph;
};

int64_t count_unaligned(const internal::Plan& plan) {
  return std::ranges::count_if(plan.steps, [](const internal::Step& step) {
    const auto* gemm = step.as<internal::Gemm>();
    return gemm != nullptr && (gemm->m % 8 != 0 || gemm->n % 8 != 0 || gemm->k % 8 != 0);
  });
}

TEST(AlignedProducts, PadEveryProductOfALayerAndChangeNoBit) {
  const Head head;
  EXPECT_EQ(count_unaligned(head.plan(false)), 4);
  EXPECT_EQ(count_unaligned(head.plan(true)), 0);
  EXPECT_TRUE(is_identical(simulate(head.plan(true), head.inputs),
                           simulate(head.plan(false), head.inputs)));
}

TEST(AlignedProducts, ChangeNoBitOn_cuda) {
  require_device(cuda(0));
  if (IsSkipped() || HasFatalFailure()) return;
  const Head head;
  EXPECT_TRUE(is_identical(run_graph(head.graph, head.inputs, Head::options(true)),
                           run_graph(head.graph, head.inputs, Head::options(false))));
}

// The padding's logits are 0, which the real ones' maximum, minimum and sum must not see.
struct Classifier {
  Classifier() {
    inputs = {random_array({f32, {kWords, 128}}, 1, -0.2, 0.2),
              random_array({f32, {kWords}}, 2, -9, -8), random_array({f32, {2, 64, 128}}, 3),
              random_array({i64, {128}}, 4, 0, kWords)};
    const auto loss = [](const Tensor& w, const Tensor& b, const Tensor& x, const Tensor& labels) {
      const Tensor logits = reshape(linear(x, w, b), {128, kWords});
      return std::pair(cross_entropy(logits, labels), Tensors{amax(logits, 1), amin(-logits, 1),
                                                              sum(exp(logits)), sum(logits, 0)});
    };
    graph = value_of(
        capture(grad<0, 1, 2>(autocast(loss, bf16)), inputs[0], inputs[1], inputs[2], inputs[3]));
    expected = run_graph(graph, inputs, {.device = cpu()});
  }

  Arrays inputs;
  Graph graph;
  Arrays expected;
};

TEST(AlignedProducts, ALossDoesNotSeeThePadding) {
  const Classifier model;
  const internal::Plan plan = internal::make_plan(
      model.graph, internal::plan_options_for(model.graph, Head::options(true)));
  EXPECT_EQ(count_unaligned(plan), 0);
  EXPECT_TRUE(is_close(simulate(plan, model.inputs), model.expected, {.computed_in = bf16}));
}

TEST(AlignedProducts, ALossDoesNotSeeThePaddingOn_cuda) {
  require_device(cuda(0));
  if (IsSkipped() || HasFatalFailure()) return;
  const Classifier model;
  EXPECT_TRUE(is_close(run_graph(model.graph, model.inputs, {.device = cuda(0)}), model.expected,
                       {.computed_in = bf16}));
}

TEST(PerSampleEmbedding, IsNeverMadeInFullForLongSequences) {
  constexpr int64_t kBatch = 32;
  const TensorType table = {f32, {30522, 768}};
  const auto loss = [](const Tensor& w, const Tensor& ids) { return sum(sin(embedding(w, ids))); };
  const auto norms = [&](const Tensor& w, const Tensor& ids) {
    return sum(square(vmap(grad(loss), {.in_axes = {none, 0}})(w, ids)), {1, 2});
  };
  const Graph graph = value_of(capture(norms, table, TensorType{i64, {kBatch, 512}}));
  const CompileOptions options = {.device = cuda(0), .numerics = Numerics::relaxed};
  EXPECT_LT(internal::planned_memory(graph, options).arena, kBatch * table.num_bytes() / 8);
}

}  // namespace
}  // namespace plait::test
