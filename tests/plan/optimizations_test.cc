// Each optimisation that has a switch: that it happens, and that it changes no result.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <string>

#include "plait/exec/cpu/cpu_executable.h"
#include "plait/exec/plan/ir/dependencies.h"
#include "plait/exec/plan/ir/text.h"
#include "plait/exec/plan/plan.h"
#include "plait/exec/report.h"
#include "plait/plait.h"
#include "plait/tests/plan/simulator.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

using internal::Plan;
using Tensors = std::vector<Tensor>;

Plan plan_of(const Graph& graph, const CompileOptions& options) {
  return internal::make_plan(graph, internal::plan_options_for(graph, options));
}

// A gradient with products, long and short rows, and columns to sum.
struct Classifier {
  explicit Classifier(bool in_bf16) {
    const auto loss = [](const Tensors& p, const Tensor& x, const Tensor& y) {
      const Tensor h = gelu(layer_norm(linear(x, p[0], p[1])));
      return cross_entropy(matmul(h + tanh(linear(h, p[0])), p[2]), y);
    };
    for (const Shape& shape : {Shape{64, 64}, {64}, {64, 20000}, {96, 64}}) {
      inputs.push_back(random_array({f32, shape}, inputs.size() + 1, -0.3, 0.3));
    }
    inputs.push_back(random_array({i64, {96}}, 5, 0, 20000));
    graph = value_of(capture(grad(autocast(loss, {.dtype = bf16, .enabled = in_bf16})),
                             Arrays(inputs.begin(), inputs.begin() + 3), inputs[3], inputs[4]));
  }

  Arrays inputs;
  Graph graph;
};

class Switches : public BackendTest {};
INSTANTIATE_TEST_SUITE_P(On, Switches, ::testing::Values(cpu(), cuda(0)), backend_test_name);

TEST_P(Switches, InPlaceAndBranchesChangeNoBit) {
  const Classifier model(true);
  const Arrays expected = test::run_graph(
      model.graph, model.inputs, {.device = device(), .disable = {"in_place", "branches"}});
  const Program program = value_of(compile(model.graph, {.device = device()}));
  // Branches exist only in a CUDA graph, which later runs replay.
  for (int run = 0; run < (device() == cpu() ? 1 : 10); ++run) {
    EXPECT_TRUE(is_identical(value_of(program.run(model.inputs)), expected));
  }
}

TEST_P(Switches, DirectProductsOnlySkipARounding) {
  const Classifier model(true);
  // A generated product takes in the cast after it either way.
  CompileOptions options = {
      .device = device(), .numerics = Numerics::relaxed, .disable = {"tiled_products"}};
  const Arrays direct = test::run_graph(model.graph, model.inputs, options);
  const size_t steps = plan_of(model.graph, options).steps.size();
  options.disable = {"tiled_products", "direct_products"};
  EXPECT_LT(steps, plan_of(model.graph, options).steps.size());
  EXPECT_TRUE(
      is_close(direct, test::run_graph(model.graph, model.inputs, options), {.computed_in = bf16}));
}

// Under autocast the user's cast changes no type, since the product is in bf16 already.
TEST_P(Switches, NoneSkipsARoundingThatTheUserWrote) {
  const auto fn = [](const Tensor& a, const Tensor& b) {
    const auto rounded = [](const Tensor& x) { return cast(cast(x, bf16), f32); };
    return std::pair(rounded(matmul(a, b)), rounded(swap_axes(gelu(matmul(b, a)), 0, 1)));
  };
  const Arrays inputs = {random_array({f32, {64, 300}}, 1), random_array({f32, {300, 64}}, 2)};
  const Graph graph = value_of(capture(autocast(fn, bf16), inputs[0], inputs[1]));
  for (const Array& result :
       test::run_graph(graph, inputs, {.device = device(), .numerics = Numerics::relaxed})) {
    EXPECT_TRUE(is_identical(result, converted(converted(result, bf16), f32)));
  }
}

TEST_P(Switches, ATransposedProductIsWrittenDirectly) {
  const auto fn = [](const Tensor& a, const Tensor& b) { return swap_axes(matmul(a, b), 1, 2); };
  const Arrays inputs = {random_array({f32, {3, 40, 300}}, 1),
                         random_array({f32, {3, 300, 50}}, 2)};
  const Graph graph = value_of(capture(fn, inputs[0], inputs[1]));
  EXPECT_EQ(plan_of(graph, {.device = device()}).steps.size(), 1);
  EXPECT_TRUE(is_close(run_graph(graph, inputs), run_reference(graph, inputs)));
}

TEST_P(Switches, JoinedProductsKeepEveryTerm) {
  for (const bool in_bf16 : {false, true}) {
    const auto loss = [](const Tensor& w, const Tensor& xs) {
      Tensor state = select(xs, 0, 0);
      for (int64_t time = 1; time < xs.size(0); ++time)
        state = tanh(linear(state, w) + select(xs, 0, time));
      return sum(square(state));
    };
    const auto gradient = vmap(grad(autocast(loss, {.dtype = bf16, .enabled = in_bf16})));
    const Arrays inputs = {random_array({f32, {2, 24, 24}}, 1, -0.4, 0.4),
                           random_array({f32, {2, 23, 3, 24}}, 2)};
    const Graph graph = value_of(capture(gradient, inputs[0], inputs[1]));
    CompileOptions options = {.device = cuda(), .numerics = Numerics::relaxed};
    const auto count_products = [&] {
      const internal::Draft draft = internal::draft_after(
          "joined_products", graph, internal::plan_options_for(graph, options));
      return std::ranges::count(draft.graph.nodes, internal::Op::dot_general, &internal::Node::op);
    };
    const Arrays actual = device() == cuda() ? test::run_graph(graph, inputs, options)
                                             : simulate(plan_of(graph, options), inputs);
    EXPECT_TRUE(
        is_close(actual, run_reference(graph, inputs), {.computed_in = in_bf16 ? bf16 : f32}));
    const int64_t joined = count_products();
    options.disable = {"joined_products"};
    EXPECT_EQ(count_products() - joined, 19);  // 22 become 1 on its own, 16 and 5
  }
}

// A block of GPT-2 with its tied embedding.
struct Decoder {
  Decoder() {
    const auto loss = [](const Tensors& p, const Tensor& ids) {
      const Tensor x = embedding(p[0], ids);
      const Tensor qkv = reshape(linear(layer_norm(x), p[1], p[2]), {2, 128, 3, 2, 64});
      const auto part = [&](int64_t i) { return swap_axes(select(qkv, 2, i), 1, 2); };
      const Tensor mixed = attention(part(0), part(1), part(2), {.causal = true});
      return cross_entropy(linear(x + flatten(swap_axes(mixed, 1, 2), 2), p[0]), flip(ids, 1));
    };
    for (const Shape& shape : {Shape{200, 128}, {384, 128}, {384}}) {
      inputs.push_back(random_array({f32, shape}, inputs.size() + 1, -0.2, 0.2));
    }
    const Array ids = random_array({i64, {2, 128}}, 4, 0, 200);
    graph = value_of(capture(grad(autocast(loss, bf16)), inputs, ids));
    inputs.push_back(ids);
  }

  Arrays inputs;
  Graph graph;
};

TEST_P(Switches, BiasesInProductsAndSparseSumsOnlyChangeRounding) {
  const Decoder model;
  CompileOptions options = {.device = device(), .numerics = Numerics::relaxed};
  const Arrays all_on = test::run_graph(model.graph, model.inputs, options);
  // Each stays off. Only a product in the library shows what `product_bias` does.
  for (const char* name : {"tiled_products", "product_bias", "sparse_sums"}) {
    options.disable.insert(options.disable.end(), name);
    EXPECT_TRUE(is_close(all_on, test::run_graph(model.graph, model.inputs, options),
                         {.computed_in = bf16}))
        << name;
  }
}

TEST_P(Switches, SparseSumsKeepEveryTerm) {
  const auto loss = [](const Tensor& x, const Tensor& ids) {
    const Tensor neighbours = slice(x, 1, 2, 5) * sin(slice(x, 1, 5, 8));
    return sum(neighbours) + sum(cos(slice(x, 1, 0, 2))) + sum(square(slice(x, 1, 4, 9))) +
           sum(sin(take(x, 0, ids))) + sum(cos(take(x, 0, slice(ids, 0, 1, 4))));
  };
  const Arrays inputs = {random_array({f32, {6, 10}}, 1), random_array({i64, {9}}, 2, 0, 6)};
  const Graph graph = value_of(capture(grad(loss), inputs[0], inputs[1]));
  EXPECT_TRUE(
      is_close(test::run_graph(graph, inputs, {.device = device(), .numerics = Numerics::relaxed}),
               run_reference(graph, inputs)));
}

// Results alone would not tell if cuDNN refused the calls.
TEST(Optimizations, AttentionIsFusedOn_cuda) {
  require_device(cuda(0));
  if (IsSkipped() || HasFatalFailure()) return;
  const Decoder model;
  std::vector<std::string> labels;
  for (const internal::StepTime& step :
       internal::profile_steps(model.graph, {.device = cuda(0)}, model.inputs)) {
    if (step.label.find("attention") != std::string::npos) labels.push_back(step.label);
  }
  EXPECT_EQ(labels.size(), 2) << ::testing::PrintToString(labels);
}

TEST(Optimizations, AttentionReadsAndWritesAPackedProjectionInPlace) {
  const Plan plan =
      plan_of(Decoder().graph,
              {.device = cuda(0), .numerics = Numerics::relaxed, .disable = {"tiled_products"}});
  const auto holds = [&]<class Work>(const Work&) {
    return std::ranges::find_if(
        plan.steps, [](const internal::Step& step) { return step.as<Work>() != nullptr; });
  };
  const auto projection = holds(internal::Gemm());
  const auto forward = holds(internal::Attention());
  ASSERT_EQ(forward, projection + 1) << to_string(plan);
  EXPECT_TRUE(projection->as<internal::Gemm>()->adds_bias);
  const auto backward = std::ranges::find(plan.steps, "attention_backward", &internal::Step::label);
  ASSERT_NE(backward, plan.steps.end());
  for (const size_t part : {0, 1, 2}) {
    EXPECT_EQ(forward->arguments[part].buffer, projection->arguments[2].buffer);
    EXPECT_EQ(backward->arguments[5 + part].buffer, backward->arguments[5].buffer);
    EXPECT_EQ(backward->arguments[5 + part].offset, 128 * part);
  }
}

// Six layers, whose activations are all alive when the backward pass starts.
struct DeepNetwork {
  explicit DeepNetwork(int64_t rows) {
    const auto loss = [](const Tensors& weights, Tensor x) {
      for (const Tensor& w : weights) x = gelu_tanh(matmul(x, w));
      return sum(x);
    };
    for (int layer = 0; layer < 6; ++layer) {
      inputs.push_back(random_array({f32, {256, 256}}, layer + 1, -0.1, 0.1));
    }
    const Array x = random_array({f32, {rows, 256}}, 9);
    graph = value_of(capture(grad(loss), inputs, x));
    inputs.push_back(x);
  }

  Arrays inputs;
  Graph graph;
};

TEST(Optimizations, RecomputingSavesMemoryAndChangesNoBit) {
  const DeepNetwork model(512);
  const Plan kept = internal::make_plan(model.graph, {});
  const Plan recomputed = internal::make_plan(model.graph, {.recompute_above_bytes = 0});
  EXPECT_LT(recomputed.arena_bytes, 4 * kept.arena_bytes / 5);
  EXPECT_EQ(recomputed.steps.size(), kept.steps.size());
  EXPECT_TRUE(is_identical(internal::make_cpu_executable(recomputed, 0)->run(model.inputs),
                           internal::make_cpu_executable(kept, 0)->run(model.inputs)));
}

// A norm's result is made from the residual sum, whose own kernel would take the copy too.
TEST(Optimizations, RecomputingNeverStoresAValueTwiceInOneKernel) {
  const auto loss = [](const Tensors& weights, Tensor x) {
    for (const Tensor& w : weights) x = x + matmul(layer_norm(x), w);
    return sum(x * x);
  };
  Arrays inputs;
  for (int layer = 0; layer < 6; ++layer) {
    inputs.push_back(random_array({f32, {256, 256}}, layer + 1, -0.1, 0.1));
  }
  const Array x = random_array({f32, {512, 256}}, 9);
  const Graph graph = value_of(capture(grad(loss), inputs, x));
  inputs.push_back(x);
  const Plan kept = internal::make_plan(graph, {});
  const Plan recomputed = internal::make_plan(graph, {.recompute_above_bytes = 0});
  const auto traffic = [](const Plan& plan) {
    int64_t bytes = 0;
    for (const internal::Step& step : plan.steps) bytes += internal::bytes_touched(plan, step);
    return bytes;
  };
  EXPECT_LE(traffic(recomputed), traffic(kept)) << to_string(recomputed, {.buffers = true});
  EXPECT_TRUE(is_identical(internal::make_cpu_executable(recomputed, 0)->run(inputs),
                           internal::make_cpu_executable(kept, 0)->run(inputs)));
}

TEST_P(Switches, OutputsAsScratchSaveMemoryAndChangeNoBit) {
  const DeepNetwork model(128);
  const CompileOptions off = {.device = device(), .disable = {"outputs_as_scratch"}};
  EXPECT_LT(plan_of(model.graph, {.device = device()}).arena_bytes,
            4 * plan_of(model.graph, off).arena_bytes / 5);
  const Arrays expected = test::run_graph(model.graph, model.inputs, off);
  const Program program = value_of(compile(model.graph, {.device = device()}));
  for (int run = 0; run < 3; ++run) {
    EXPECT_TRUE(is_identical(value_of(program.run(model.inputs)), expected));
  }
}

// Two kernels read the product, and both load its factors anyway.
TEST_P(Switches, FewerStoresTouchFewerBytesAndChangeNoBit) {
  const auto fn = [](const Tensor& a, const Tensor& b) {
    const Tensor both = a * b;
    return std::pair(amax(both + a - b, 0), amax(both - a + b, 1));
  };
  const Arrays inputs = {random_array({f32, {256, 192}}, 1), random_array({f32, {256, 192}}, 2)};
  const Graph graph = value_of(capture(fn, inputs[0], inputs[1]));
  EXPECT_LT(
      internal::plan_totals(graph, {.device = cuda(0)}).bytes_touched,
      internal::plan_totals(graph, {.device = cuda(0), .disable = {"fewer_stores"}}).bytes_touched);
  EXPECT_TRUE(is_identical(
      run_graph(graph, inputs),
      test::run_graph(graph, inputs, {.device = device(), .disable = {"fewer_stores"}})));
}

TEST(Optimizations, TheGradientOfTheLogitsTakesTheirPlace) {
  const Classifier model(false);
  const int64_t logits = TensorType{f32, {96, 20000}}.num_bytes();
  EXPECT_LT(plan_of(model.graph, {.device = cuda(0)}).arena_bytes, 3 * logits / 2);
  EXPECT_GT(plan_of(model.graph, {.device = cuda(0), .disable = {"in_place"}}).arena_bytes,
            2 * logits);
}

// Always takes the last step that is ready, which is as far from the plan's order as can be.
TEST(Optimizations, AnyOrderThatRespectsTheDependenciesGivesTheSameBits) {
  const Classifier model(false);
  const Plan plan = plan_of(model.graph, {.device = cpu()});
  const size_t count = plan.steps.size();
  const auto dependencies =
      internal::find_dependencies(plan, std::vector<int>(count, internal::kNoWorkspace));
  Plan reordered = plan;
  std::vector<size_t> order;
  const auto has_run = [&](size_t step) { return std::ranges::count(order, step) > 0; };
  while (order.size() < count) {
    size_t next = count - 1;
    while (has_run(next) || !std::ranges::all_of(dependencies[next], has_run)) --next;
    reordered.steps[order.size()] = plan.steps[next];
    reordered.steps[order.size()].id = order.size();
    order.push_back(next);
  }
  EXPECT_FALSE(std::ranges::is_sorted(order));
  EXPECT_TRUE(is_identical(internal::make_cpu_executable(reordered, 0)->run(model.inputs),
                           internal::make_cpu_executable(plan, 0)->run(model.inputs)));
}

TEST(Optimizations, AnUnknownNameIsRejected) {
  EXPECT_TRUE(fails_with(compile(Graph(), {.device = reference(), .disable = {"inplace"}}).status(),
                         {"'inplace'", "in_place"}));
}

}  // namespace
}  // namespace plait::test
