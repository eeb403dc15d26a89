// Where the planner puts the collectives.
#include "plait/exec/plan/plan.h"
#include "plait/exec/plan/ir/text.h"

#include <gtest/gtest.h>

#include "plait/plait.h"
#include "plait/tests/parallel/models.h"
#include "plait/tests/support/status.h"

namespace plait::test {
namespace {

using internal::Collective;
using internal::Plan;
using internal::Step;

constexpr int64_t kWidth = 64;
constexpr int64_t kLayerBytes = kWidth * kWidth * 4;

Plan plan_of(const Graph& graph, const Axes& axes, const CompileOptions& options) {
  const Graph part = value_of(data_parallel(graph, {.ranks = 2, .axes = axes}));
  return internal::make_plan(part, internal::plan_options_for(part, options));
}

// A letter for each step: p for a product, S for a start and W for a wait.
std::string outline(const Plan& plan) {
  std::string letters;
  for (const Step& step : plan.steps) {
    const auto* call = std::get_if<Collective>(&step.work);
    if (call != nullptr && call->kind != Collective::Kind::agreement) {
      letters += call->waits ? 'W' : 'S';
    }
    if (step.as<internal::Gemm>() != nullptr) letters += 'p';
  }
  return letters;
}

TEST(CollectivePlan, SendsEachBucketWhileTheBackwardPassGoesOn) {
  const TrainingStep step = deep_step(6, kWidth, 64);
  const auto outline_for = [&](int64_t bytes) {
    return outline(plan_of(step.graph, step.axes, {.device = cpu(), .bucket_bytes = bytes}));
  };
  // Six products forward, and then two for each layer but the first.
  EXPECT_EQ(outline_for(2 * kLayerBytes),
            "pppppp"
            "ppppS"
            "ppppS"
            "pppS"
            "WWW");
  EXPECT_EQ(outline_for(7 * kLayerBytes),
            "pppppp"
            "ppppppppppp"
            "SW");
}

TEST(CollectivePlan, OverlapsWithGradOutsideToo) {
  const auto loss = [](const std::vector<Tensor>& weights, Tensor x) {
    for (const Tensor& weight : weights) x = tanh(matmul(x, weight));
    return mean(x);
  };
  const TensorType square = {f32, {kWidth, kWidth}};
  const Graph graph =
      value_of(capture(grad(data_parallel(loss, {.ranks = 2, .in_axes = {none, 0}})),
                       std::vector(3, square), square));
  EXPECT_EQ(outline(internal::make_plan(graph, {.bucket_bytes = 0})),
            "ppp"
            "ppS"
            "ppS"
            "pS"
            "WWW");
}

TEST(CollectivePlan, NeedsNoSecondCopyOfTheGradients) {
  const TrainingStep step = deep_step(6, kWidth, 2);
  const Plan plan =
      plan_of(step.graph, step.axes, {.device = cpu(), .donate = {{"arg0", "out.0"}}});
  EXPECT_LT(plan.arena_bytes, 7 * kLayerBytes);
}

TEST(CollectivePlan, KeepsPerSampleGradientsFactored) {
  const auto clipped = [](const Tensor& w, const Tensor& xs) {
    const auto loss = [](const Tensor& a, const Tensor& x) { return sum(tanh(matmul(x, a))); };
    const Tensor g = vmap(grad(loss), {.in_axes = {none, 0}})(w, xs);
    return sum(g / maximum(sqrt(sum(g * g, {1, 2}, true)), 1), 0);
  };
  const Graph graph =
      value_of(capture(clipped, TensorType{f32, {256, 256}}, TensorType{f32, {32, 4, 256}}));
  const std::string text =
      to_string(plan_of(graph, {{"arg1", 0}}, {.device = cuda(0), .numerics = Numerics::relaxed}));
  EXPECT_NE(text.find("per-sample norm"), std::string::npos) << text;
  EXPECT_NE(text.find("per-sample sum"), std::string::npos) << text;
}

// Atomic sums of whole values would round differently on each rank.
TEST(CollectivePlan, OnAGpuOrdersTheScattersOfWholeValuesOnly) {
  const auto sorts = [](const Axes& axes) {
    const auto loss = [](const Tensor& table, const Tensor& ids, const Tensor& x) {
      return sum(take(table, 0, ids) * x);
    };
    const Graph graph = value_of(capture(grad(loss), TensorType{f32, {5, 4}}, TensorType{i64, {6}},
                                         TensorType{f32, {8, 6, 4}}));
    return std::ranges::any_of(
        plan_of(graph, axes, {.device = cuda()}).steps,
        [](const Step& step) { return step.label.find("sort") != std::string::npos; });
  };
  EXPECT_TRUE(sorts({{"arg2", 0}}));
  EXPECT_FALSE(sorts({{"arg1", 0}, {"arg2", 1}}));
}

TEST(CollectivePlan, OnAGpuIsDeterministicIfAConvolutionIsWhole) {
  const auto is_deterministic = [](const Axes& axes) {
    const auto loss = [](const Tensor& w, const Tensor& image, const Tensor& x) {
      return sum(conv2d(image, w)) * sum(x);
    };
    const Graph graph = value_of(capture(grad(loss), TensorType{f32, {8, 8, 3, 3}},
                                         TensorType{f32, {2, 8, 9, 9}}, TensorType{f32, {4}}));
    const Graph part = value_of(data_parallel(graph, {.ranks = 2, .axes = axes}));
    return internal::plan_options_for(part, {.device = cuda()}).deterministic;
  };
  EXPECT_TRUE(is_deterministic({{"arg2", 0}}));
  EXPECT_FALSE(is_deterministic({{"arg1", 0}}));
}

TEST(CollectivePlan, DrawsOnlyTheRanksPartOfADropoutMask) {
  const auto dropped = [](const Tensor& x, const Tensor& key) { return sum(dropout(x, 0.5, key)); };
  const auto arena_for = [&](int64_t ranks) {
    const Graph whole =
        value_of(capture(dropped, TensorType{f32, {64 * ranks, 512}}, TensorType{u32, {2}}));
    const Graph part = value_of(data_parallel(whole, {.ranks = ranks, .axes = {{"arg0", 0}}}));
    return internal::make_plan(part, {.fuse = false}).arena_bytes;
  };
  EXPECT_EQ(arena_for(64), arena_for(2));
}

}  // namespace
}  // namespace plait::test
