// What a memory budget promises, and recomputation.
#include <atomic>
#include <memory>
#include <new>

#include "plait/exec/report.h"
#include "plait/tests/budget/helpers.h"

namespace plait::test {
namespace {

using Tensors = std::vector<Tensor>;
using testing::HasSubstr;

class Budget : public BudgetTest {};
PLAIT_INSTANTIATE_ON_PLANNERS(Budget);

Tensor deep_loss(const Tensors& w, const Tensor& x) { return mean(square(tanh_layers(w, x))); }

Case deep_gradient(int layers, int64_t batch = 512) {
  return case_of(grad(deep_loss), square_weights(layers, 16), random_array({f32, {batch, 16}}, 1));
}

TEST(Budgets, ChangeNothingInAPlanThatFits) {
  const Graph graph = deep_gradient(4).graph;
  for (const Device device : {cpu(), cuda()}) {
    const CompileOptions usual = {.device = device};
    EXPECT_EQ(report_of(graph, {.device = device, .memory_budget = peak_of(graph, usual)}),
              report_of(graph, usual));
  }
}

TEST(Budgets, AreMetFromTheLeastUpwards) {
  const Graph graph = deep_gradient(8, 101).graph;
  for (const Device device : {cpu(), cuda()}) {
    CompileOptions options = {.device = device};
    const int64_t usual = peak_of(graph, options);
    const int64_t least = least_budget(graph, options);
    for (int eighths = 0; eighths < 8; ++eighths) {
      options.memory_budget = least + (usual - least) * eighths / 8;
      EXPECT_LE(peak_of(graph, options), options.memory_budget);
    }
  }
}

TEST(Budgets, RepeatMoreStepsOnlyAsTheyShrink) {
  const Graph graph = deep_gradient(48).graph;
  const CompileOptions options = {.device = cuda(), .disable = {"chunking"}};
  const auto steps = [&](const CompileOptions& own) {
    const internal::PlanTotals totals = internal::plan_totals(graph, own);
    return totals.kernels + totals.library_calls;
  };
  const int64_t usual = steps(options);
  EXPECT_LT(steps(with_share(0.9, graph, options)), usual + usual / 10);
  // Checkpoints at even distances compute each layer once more.
  EXPECT_LT(steps(with_share(0.3, graph, options)), usual + usual / 2);
}

class CountingAllocator : public Allocator {
 public:
  void* allocate(Device /*device*/, size_t size) override {
    total += static_cast<int64_t>(size);
    return ::operator new(size, kAlignment);
  }
  void deallocate(Device /*device*/, void* data, size_t /*size*/) noexcept override {
    ::operator delete(data, kAlignment);
  }

  std::atomic<int64_t> total = 0;

 private:
  static constexpr std::align_val_t kAlignment{256};
};

TEST(Budgets, BoundWhatARunAllocates) {
  const Case deep = deep_gradient(8);
  for (const char* unused : {"chunking", "rematerialization"}) {
    CompileOptions options = with_share(0.7, deep.graph, {.device = cpu(), .disable = {unused}});
    const auto allocator = std::make_shared<CountingAllocator>();
    options.allocator = allocator;
    run_graph(deep.graph, deep.inputs, options);
    const internal::PlannedMemory planned = internal::planned_memory(deep.graph, options);
    EXPECT_GE(allocator->total, planned.arena);
    EXPECT_LE(planned.inputs + allocator->total, options.memory_budget);
  }
}

TEST(Budgets, MustNotBeNegative) {
  EXPECT_TRUE(
      fails_with(compile(deep_gradient(1).graph, {.device = cpu(), .memory_budget = -1}).status(),
                 {"memory_budget is -1"}));
}

TEST_P(Budget, ThatIsTooSmallNamesOneThatWorks) {
  const Case deep = deep_gradient(6);
  const absl::Status status =
      compile(deep.graph, {.device = device(), .memory_budget = 1000}).status();
  EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
  const int64_t least = least_budget(deep.graph, {.device = device()});
  EXPECT_TRUE(fails_with(status, {"budget is 1000 bytes", std::to_string(least), "for inputs"}));
  EXPECT_FALSE(compile(deep.graph, {.device = device(), .memory_budget = least - 1}).ok());
  expect_same_within_budget(deep, {.device = device(), .memory_budget = least});
}

TEST_P(Budget, RecomputesToTheSameBits) {
  const auto loss = [](const Tensors& weights, Tensor x, const Tensor& key) {
    const Tensor keys = random_split(key, std::ssize(weights));
    for (int64_t i = 0; i < std::ssize(weights); ++i)
      x += dropout(gelu(matmul(softmax(x), weights[i])), 0.2, select(keys, 0, i));
    return mean(square(x));
  };
  const Case deep = case_of(value_and_grad(loss), square_weights(24, 16),
                            random_array({f32, {256, 16}}, 1), make_key(5));
  const Arrays expected = run_graph(deep.graph, deep.inputs);
  for (const double share : {0.8, 0.5, 0.3}) {
    const CompileOptions options = with_share(share, deep.graph, only_recomputing());
    EXPECT_LE(peak_of(deep.graph, options), options.memory_budget);
    EXPECT_THAT(report_of(deep.graph, options), HasSubstr("it runs again"));
    EXPECT_TRUE(is_identical(test::run_graph(deep.graph, deep.inputs, options), expected));
  }
}

TEST_P(Budget, RecomputesWithinAChunk) {
  const Case deep =
      case_of(grad(deep_loss), square_weights(32, 8), random_array({f32, {2, 2, 512, 8}}, 1));
  CompileOptions options = {.device = device()};
  options.memory_budget = least_budget(deep.graph, options);
  EXPECT_LT(options.memory_budget, least_budget(deep.graph, only_chunking()));
  EXPECT_LT(options.memory_budget, least_budget(deep.graph, only_recomputing()));
  expect_same_within_budget(deep, options);
}

TEST_P(Budget, KeepsDonatedWeightsUntilTheyAreLastRead) {
  const auto step = [](const Tensors& w, const Tensor& x) {
    Tensors next = grad(deep_loss)(w, x);
    for (size_t i = 0; i < w.size(); ++i) next[i] = w[i] - next[i];
    return next;
  };
  const auto fresh = [&] {
    return case_of(step, square_weights(12, 16), random_array({f32, {512, 16}}, 1));
  };
  const Arrays expected = run_graph(fresh().graph, fresh().inputs);
  for (CompileOptions options : {only_chunking(), only_recomputing()}) {
    options.donate = {{"arg0", "out"}};
    const Case own = fresh();
    EXPECT_TRUE(is_close(
        test::run_graph(own.graph, own.inputs, with_share(0.5, own.graph, options)), expected));
  }
}

TEST_P(Budget, KeepsALoopsInitialValue) {
  const auto f = [](const Tensors& w, const Tensor& xs, const Tensor& start) {
    const auto step = [&](const Tensor& total, const Tensor& x) {
      return std::pair(total + grad(deep_loss)(w, x)[0], sum(x));
    };
    const Tensor initial = exp(start);
    return scan(step, initial, xs).first * initial;
  };
  const Case loop = case_of(f, square_weights(12, 16), random_array({f32, {3, 256, 16}}, 1),
                            random_array({f32, {16, 16}}, 2));
  expect_same_within_budget(loop, with_share(0.6, loop.graph, only_recomputing()));
}

TEST_P(Budget, HoldsForEachOfNamedSizes) {
  const Arrays weights = square_weights(6, 16);
  const Graph graph = value_of(capture(grad(deep_loss), weights, TensorType{f32, {Dim("n"), 16}}));
  const Program program = value_of(compile(graph, {.device = device(), .memory_budget = 150'000}));
  const auto with_batch = [&](int64_t size) {
    Arrays inputs = weights;
    inputs.push_back(random_array({f32, {size, 16}}, 1));
    return inputs;
  };
  for (const int64_t size : {5, 1000, 701}) {
    const Arrays inputs = with_batch(size);
    EXPECT_TRUE(is_close(value_of(program.run(inputs)), run_graph(graph, inputs)));
  }
  EXPECT_EQ(program.run(with_batch(4000)).status().code(), absl::StatusCode::kResourceExhausted);
}

}  // namespace
}  // namespace plait::test
