// A failure is a status that names its cause, loses no state, and leaves the device usable.
#include <gtest/gtest.h>

#include <memory>

#include "plait/plait.h"
#include "plait/tests/embedding/counting_allocator.h"
#include "plait/tests/embedding/training.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

constexpr Model kModel;

::testing::AssertionResult is_out_of_memory(const absl::Status& status) {
  if (!absl::IsResourceExhausted(status)) return ::testing::AssertionFailure() << status;
  return fails_with(status, {"allocating ", " bytes on ", "out of memory"});
}

// On CUDA the call succeeds, and the wait has the error.
absl::Status step_and_wait(const Program& program, const StepBuffers& buffers) {
  const absl::Status status = program.run_into(buffers.inputs, buffers.outputs);
  return status.ok() ? synchronize(program.device()) : status;
}

class Failure : public BackendTest {
 protected:
  static CompileOptions options() {
    return donating_state({.device = device(), .deterministic = true});
  }
};
INSTANTIATE_TEST_SUITE_P(On, Failure, ::testing::Values(cpu(), cuda()), backend_test_name);

TEST_P(Failure, MemoryMayRunOutAtAnyAllocation) {
  const Graph graph = training_step(kModel);
  const Arrays expected =
      train(value_of(compile(graph, options())), kModel, initial_state(kModel), 0, 1);
  const auto allocator = std::make_shared<CountingAllocator>();
  CompileOptions limited = options();
  limited.allocator = allocator;
  int refused_compiles = 0;
  int refused_runs = 0;
  for (int64_t allowed = 0;; ++allowed) {
    ASSERT_EQ(allocator->bytes_in_use(), 0);
    allocator->allow(allowed);
    const absl::StatusOr<Program> program = compile(graph, limited);
    if (!program.ok()) {
      ASSERT_TRUE(is_out_of_memory(program.status()));
      ++refused_compiles;
      continue;
    }
    const Arrays state = copied_to(device(), initial_state(kModel));
    const absl::Status status = program->run(concatenated(state, batch_for(kModel, 0))).status();
    if (status.ok()) break;
    ASSERT_TRUE(is_out_of_memory(status));
    ++refused_runs;
    EXPECT_TRUE(is_identical(state, initial_state(kModel)));
    allocator->allow(CountingAllocator::kNoLimit);
    EXPECT_TRUE(is_identical(train(*program, kModel, state, 0, 1), expected));
  }
  EXPECT_GT(refused_compiles, 0);
  EXPECT_GT(refused_runs, 0);
}

TEST_P(Failure, ABadIndexSkipsTheStepAndTheNextOneWorks) {
  const Graph graph = training_step(kModel);
  for (const bool deterministic : {false, true}) {
    const Program program = value_of(
        compile(graph, donating_state({.device = device(), .deterministic = deterministic})));
    StepBuffers buffers(device(), kModel);
    // On CUDA the first step is launched directly, and the others are a graph.
    for (int step = 0; step < 4; ++step) {
      const size_t spoiled = step % 2;  // the ids, or the labels
      const auto before = bytes_of(buffers.state);
      Array& indices = buffers.batch[spoiled];
      require_ok(indices.copy_from(filled_array(indices.type(), 77)));
      const absl::Status status = step_and_wait(program, buffers);
      EXPECT_TRUE(absl::IsOutOfRange(status)) << status;
      EXPECT_TRUE(fails_with(status, {"training.cc", spoiled == 0 ? "[0, 11)" : "[0, 5)", "77"}));
      EXPECT_TRUE(bytes_of(buffers.state) == before) << "step " << step;

      require_ok(indices.copy_from(batch_for(kModel, 0)[spoiled]));
      require_ok(step_and_wait(program, buffers));
      EXPECT_FALSE(bytes_of(buffers.state) == before) << "step " << step;
    }
  }
}

TEST_P(Failure, ABadIndexSparesStateThatALibraryOrALoopComputes) {
  const auto fn = [](const Tensor& a, const Tensor& b, const Tensor& x, const Tensor& ids) {
    const Tensor rows = take(x, 0, ids);
    const auto doubled = [](const Tensor& carry) { return std::pair(carry * 2, sum(carry)); };
    return std::pair(matmul(rows, x) + 0 * sum(a), scan(doubled, b, {.length = 3}).first + rows);
  };
  const auto product_only = [](const Tensor&, const Tensor& b, const Tensor& x, const Tensor& ids) {
    return std::pair(matmul(take(x, 0, ids), x), b);
  };
  const TensorType type = {f64, {64, 64}};
  const Arrays start = {random_array(type, 1), random_array(type, 2), random_array(type, 3),
                        filled_array({i32, {64}}, -1)};
  for (const Graph& graph : {value_of(capture(fn, type, type, type, start[3])),
                             value_of(capture(product_only, type, type, type, start[3]))}) {
    const Program program = value_of(
        compile(graph, {.device = device(), .donate = {{"arg0", "out.0"}, {"arg1", "out.1"}}}));
    const Arrays inputs = copied_to(device(), start);
    for (int repeat = 0; repeat < 3; ++repeat) {
      absl::Status status = program.run_into(inputs, {inputs[0], inputs[1]});
      status.Update(synchronize(device()));
      EXPECT_TRUE(fails_with(status, {"[0, 64), but is -1"}));
      EXPECT_TRUE(is_identical(inputs, start));
    }
  }
}

class GpuFailure : public ::testing::Test {
 protected:
  void SetUp() override { require_device(cuda()); }
};

TEST_F(GpuFailure, MoreMemoryThanTheDeviceHas) {
  constexpr int64_t kRows = int64_t{1} << 19;  // Its square in f32 is 1 TiB.
  const Array x = filled_array({f32, {kRows, 1}}, 1);
  const auto outer = [](const Tensor& column) { return column * swap_axes(column, 0, 1); };
  const auto in_the_arena = [](const Tensor& rows) {
    const Tensor products = tanh(matmul(rows, swap_axes(rows, 0, 1)));
    return matmul(products, rows);
  };
  const Graph graph = value_of(capture(in_the_arena, TensorType{f32, {kRows, 256}}));
  EXPECT_TRUE(is_out_of_memory(compile(graph, {.device = cuda()}).status()));

  const Array state = value_of(to_device(x, cuda()));
  const auto as_an_output = [&](const Tensor& s) { return std::pair(s + 1, outer(s)); };
  EXPECT_TRUE(is_out_of_memory(
      jit(as_an_output, {.device = cuda(), .donate = {{"arg0", "out.0"}}})(state).status()));
  const auto total = jit([](const Tensor& s) { return sum(s); }, {.device = cuda()});
  EXPECT_EQ(values_of(value_of(total(state)))[0], kRows);
}

TEST_F(GpuFailure, AfterABadIndexTheOutputsOfARunHoldTheOldState) {
  const Program program =
      value_of(compile(training_step(kModel), donating_state({.device = cuda()})));
  Arrays batch = batch_for(kModel, 0);
  batch[1] = filled_array(batch[1].type(), 77);
  Arrays state = value_of(program.run(concatenated(initial_state(kModel), batch)));
  state.pop_back();
  // These are queued before the error is heard of, so they must not build on the failed step.
  state = train(program, kModel, state, 1, 4);
  EXPECT_TRUE(fails_with(state[0].to_vector<float>().status(), {"but is 77"}));
  EXPECT_TRUE(is_identical(state, initial_state(kModel)));
}

}  // namespace
}  // namespace plait::test
