// The caller's buffers and allocator, on every back end.
#include <gtest/gtest.h>

#include <cstddef>
#include <memory>
#include <tuple>

#include "plait/plait.h"
#include "plait/tests/embedding/counting_allocator.h"
#include "plait/tests/embedding/host_allocations.h"
#include "plait/tests/embedding/training.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

class CallersMemory : public BackendTest {
 protected:
  static Array here(const Array& array) { return copied_to(device(), {array})[0]; }
  static Array floats(const std::vector<double>& values) {
    return here(make_array({f32, {std::ssize(values)}}, values));
  }
  // The elements of `whole` from the byte `offset` on, as `type`.
  static Array part_of(const Array& whole, int64_t offset, const TensorType& type) {
    void* data = static_cast<std::byte*>(value_of(data_pointer(whole))) + offset;
    return value_of(wrap_memory(type, whole.device(), data, std::make_shared<Array>(whole)));
  }
  // A copy at an address that suits its element type and no wider one.
  static Array misaligned(const Array& array) {
    const int64_t offset = size_of(array.dtype());
    const Array whole = here(filled_array({u8, {array.type().num_bytes() + offset}}, 0));
    Array part = part_of(whole, offset, array.type());
    require_ok(part.copy_from(array));
    return part;
  }
};
PLAIT_INSTANTIATE_ON_BACKENDS(CallersMemory);

TEST_P(CallersMemory, StepsIntoBuffersGiveWhatOrdinaryRunsGive) {
  const Model model;
  const Graph graph = training_step(model);
  const CompileOptions options = {.device = device(), .deterministic = true};
  const Program in_place = value_of(compile(graph, donating_state(options)));
  StepBuffers buffers(device(), model);
  for (int step = 0; step < 5; ++step) {
    const Arrays batch = batch_for(model, step);
    for (size_t i = 0; i < batch.size(); ++i) require_ok(buffers.batch[i].copy_from(batch[i]));
    require_ok(in_place.run_into(buffers.inputs, buffers.outputs));
  }
  const Program plain = value_of(compile(graph, options));
  EXPECT_TRUE(is_identical(buffers.state, train(plain, model, initial_state(model), 0, 5)));
}

TEST_P(CallersMemory, OutputsMayRepeatInputsAndEachOther) {
  const auto fn = [](const Tensor& a, const Tensor& b) { return std::tuple(b, a, a, a + b); };
  const Array a = floats({1, 2});
  const Array b = floats({3, 4});
  const Program program =
      value_of(compile(value_of(capture(fn, a, b)),
                       {.device = device(), .donate = {{"arg0", "out.0"}, {"arg1", "out.1"}}}));
  const Arrays outputs = {a, b, floats({0, 0}), floats({0, 0})};
  require_ok(program.run_into({a, b}, outputs));
  EXPECT_TRUE(
      is_identical(outputs, {floats({3, 4}), floats({1, 2}), floats({1, 2}), floats({4, 6})}));
}

TEST_P(CallersMemory, AddressesNeedSuitOnlyTheElementType) {
  // The large output, which is written last, first holds the product in f64.
  const auto fn = [](const Tensor& state, const Tensor& x) {
    const Tensor wide = cast(x, f64);
    const Tensor total = sum(tanh(matmul(wide, wide)));
    return std::pair(state + x, cast(broadcast_to(wide, {24, 96, 96}) * total, f16));
  };
  const Arrays inputs = {random_array({f32, {96, 96}}, 1), random_array({f32, {96, 96}}, 2)};
  const Graph graph = value_of(capture(fn, inputs[0], inputs[1]));
  const Program program =
      value_of(compile(graph, {.device = device(), .donate = {{"arg0", "out.0"}}}));
  const Array x = misaligned(inputs[1]);
  const Arrays outputs = {misaligned(inputs[0]), misaligned(filled_array({f16, {24, 96, 96}}, 0))};
  Arrays expected = inputs;
  for (int step = 0; step < 3; ++step) {
    require_ok(program.run_into({outputs[0], x}, outputs));
    expected = run_graph(graph, {expected[0], inputs[1]});
    EXPECT_TRUE(is_identical(outputs, expected));
  }
}

TEST_P(CallersMemory, WrongBuffersAreRefusedBeforeAnythingChanges) {
  const auto fn = [](const Tensor& state, const Tensor& x) { return std::pair(state + x, x * 2); };
  const Array state = floats({1, 2});
  const Array memory = floats({3, 4, 5});
  const Array x = part_of(memory, 0, state.type());
  const Array y = floats({0, 0});
  const Program program = value_of(compile(value_of(capture(fn, state, x)),
                                           {.device = device(), .donate = {{"arg0", "out.0"}}}));
  EXPECT_TRUE(fails_with(program.run_into({state, x}, {state}), {"has 2 outputs"}));
  EXPECT_TRUE(fails_with(program.run_into({state, x}, {state, memory}), {"out.1", "f32[3]"}));
  EXPECT_TRUE(fails_with(program.run_into({state, x}, {floats({0, 0}), y}), {"the same Array"}));
  EXPECT_TRUE(fails_with(program.run_into({state, state}, {state, y}), {"shares memory"}));
  EXPECT_TRUE(fails_with(program.run_into({state, x}, {state, part_of(memory, 4, state.type())}),
                         {"out.1", "shares memory with input 1"}));
  EXPECT_TRUE(
      is_identical({state, memory, y}, {floats({1, 2}), floats({3, 4, 5}), floats({0, 0})}));
  require_ok(program.run_into({state, x}, {state, y}));
  EXPECT_TRUE(is_identical({state, y}, {floats({4, 6}), floats({6, 8})}));
}

TEST_P(CallersMemory, TheOwnerIsReleasedWithTheLastArray) {
  auto owner = std::make_shared<Array>(floats({1, 2}));
  const std::weak_ptr<Array> watcher = owner;
  Array wrapped =
      value_of(wrap_memory(owner->type(), owner->device(), value_of(data_pointer(*owner)), owner));
  owner.reset();
  const auto increment =
      jit([](const Tensor& x) { return x + 1; }, {.device = device(), .donate = {{"arg0", "out"}}});
  Array successor = value_of(increment(wrapped));
  wrapped = Array();
  EXPECT_TRUE(is_identical(successor, floats({2, 3})));
  successor = Array();
  EXPECT_TRUE(watcher.expired());
}

TEST(WrapMemory, RefusesAddressesThatCannotHoldTheElements) {
  std::vector<float> values(4);
  EXPECT_TRUE(fails_with(wrap_memory({f32, {2}}, cpu(), nullptr).status(), {"null"}));
  void* odd = reinterpret_cast<std::byte*>(values.data()) + 1;
  EXPECT_TRUE(fails_with(wrap_memory({f32, {2}}, cpu(), odd).status(), {"multiple of 4"}));
  EXPECT_FALSE(wrap_memory({f32, {-2}}, cpu(), values.data()).ok());
}

class CallersAllocator : public BackendTest {};
INSTANTIATE_TEST_SUITE_P(On, CallersAllocator, ::testing::Values(cpu(), cuda()), backend_test_name);

TEST_P(CallersAllocator, GetsAllItsMemoryBack) {
  const auto allocator = std::make_shared<CountingAllocator>();
  const Model model;
  const Graph graph = training_step(model);
  const Arrays inputs = concatenated(initial_state(model), batch_for(model, 0));
  Arrays outputs =
      value_of(value_of(compile(graph, {.device = device(), .allocator = allocator})).run(inputs));
  int64_t output_bytes = 0;
  for (const Array& output : outputs) output_bytes += output.type().num_bytes();
  EXPECT_EQ(allocator->bytes_in_use(), output_bytes);
  EXPECT_TRUE(is_close(outputs.back(), run_reference(graph, inputs).back()));
  outputs.clear();
  EXPECT_EQ(allocator->bytes_in_use(), 0);
}

TEST_P(CallersAllocator, AWarmStepIntoBuffersAllocatesNothing) {
  const auto allocator = std::make_shared<CountingAllocator>();
  const Model model = {.mixes_tokens = true};
  const Program program =
      value_of(compile(training_step(model),
                       donating_state({.device = device(), .threads = 1, .allocator = allocator})));
  const StepBuffers buffers(device(), model);
  const auto count_over = [&](int steps) {
    const int64_t before = allocator->calls() + host_allocations();
    for (int i = 0; i < steps; ++i) require_ok(program.run_into(buffers.inputs, buffers.outputs));
    return allocator->calls() + host_allocations() - before;
  };
  EXPECT_GT(count_over(2), 0);
  const double first_loss = values_of(buffers.loss)[0];
  EXPECT_EQ(count_over(50), 0);
  EXPECT_LT(values_of(buffers.loss)[0], first_loss);
}

TEST_P(CallersAllocator, ALoopOfOrdinaryRunsReusesItsOutputs) {
  const auto allocator = std::make_shared<CountingAllocator>();
  const Model model;
  const Program program =
      value_of(compile(training_step(model), {.device = device(), .allocator = allocator}));
  Arrays state = train(program, model, initial_state(model), 0, 4);
  const int64_t calls = allocator->calls();
  state = train(program, model, std::move(state), 4, 30);
  EXPECT_EQ(allocator->calls(), calls);
}

}  // namespace
}  // namespace plait::test
