// The caller's streams and device pointers.
#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <thread>
#include <utility>

#include "plait/exec/cuda/libraries/check.h"
#include "plait/exec/executable.h"
#include "plait/graph/core/fail.h"
#include "plait/plait.h"
#include "plait/tests/embedding/counting_allocator.h"
#include "plait/tests/embedding/cuda_calls.h"
#include "plait/tests/embedding/training.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

using std::chrono::milliseconds;

void require(cudaError_t error) { internal::cuda::check(error, "a test's own call"); }

cudaStream_t handle_of(const Stream& stream) { return static_cast<cudaStream_t>(stream.handle()); }

// Holds up the work that is queued after it, until it is opened or its time is over.
class Gate {
 public:
  Gate(const Stream& stream, milliseconds time)
      : deadline_(std::chrono::steady_clock::now() + time) {
    require(cudaLaunchHostFunc(
        handle_of(stream), [](void* gate) { static_cast<Gate*>(gate)->hold(); }, this));
  }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() {
    is_open_ = true;
    while (!is_passed_) std::this_thread::yield();
  }

  bool is_passed() const { return is_passed_; }

 private:
  void hold() {
    while (!is_open_ && std::chrono::steady_clock::now() < deadline_) {
      std::this_thread::sleep_for(milliseconds(1));
    }
    is_passed_ = true;
  }

  std::chrono::steady_clock::time_point deadline_;
  std::atomic<bool> is_open_ = false;
  std::atomic<bool> is_passed_ = false;
};

// Long enough for work that fails to wait to overtake.
constexpr milliseconds kDelay(100);
// Only a test that fails waits this long.
constexpr milliseconds kForEver(15'000);

class CallersStream : public ::testing::Test {
 protected:
  void SetUp() override {
    require_device(cuda());
    if (IsSkipped() || HasFatalFailure()) return;
    require(cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking));
    stream_ = value_of(Stream::wrap(cuda(), handle_));
  }
  void TearDown() override { end_stream(); }

  void end_stream() {
    stream_ = {};
    if (handle_ != nullptr) require(cudaStreamDestroy(std::exchange(handle_, nullptr)));
  }

  static Array floats(double value) {
    return value_of(to_device(filled_array({f32, {1024}}, value), cuda()));
  }
  static Program increment() {
    const auto fn = [](const Tensor& x) { return x + 1; };
    return value_of(compile(value_of(capture(fn, floats(0))), {.device = cuda()}));
  }
  // A copy in memory from cudaMalloc.
  Array in_own_memory(const Array& array) const {
    void* data = nullptr;
    require(cudaMalloc(&data, array.type().num_bytes()));
    Array wrapped = value_of(
        wrap_memory(array.type(), cuda(), data, std::shared_ptr<void>(data, cudaFree), stream_));
    require_ok(wrapped.copy_from(array));
    return wrapped;
  }

  cudaStream_t handle_ = nullptr;
  Stream stream_;
};

// A training step with the caller's stream, allocator and pointers, after two steps.
class WarmStep : public CallersStream {
 protected:
  void SetUp() override {
    CallersStream::SetUp();
    if (!stream_) return;
    const Model model = {.batch = 8, .tokens = 128, .width = 64, .mixes_tokens = true};
    program_ = value_of(compile(
        training_step(model),
        donating_state({.device = cuda(), .allocator = std::make_shared<CountingAllocator>()})));
    for (const Array& array : initial_state(model)) inputs_.push_back(in_own_memory(array));
    outputs_ = concatenated(inputs_, {in_own_memory(filled_array({f32, {}}, 0))});
    for (const Array& array : batch_for(model, 0)) inputs_.push_back(in_own_memory(array));
    take_steps(2);
  }

  void take_steps(int steps) const {
    for (int i = 0; i < steps; ++i) require_ok(program_->run_into(inputs_, outputs_, stream_));
  }
  double loss() const { return values_of(outputs_.back())[0]; }

  std::optional<Program> program_;
  Arrays inputs_;
  Arrays outputs_;
};

TEST_F(WarmStep, ReturnsWhileItsStreamIsBlocked) {
  const double first_loss = loss();
  {
    const Gate gate(stream_, kForEver);
    take_steps(5);
    EXPECT_FALSE(gate.is_passed());
  }
  EXPECT_LT(loss(), first_loss);
}

TEST_F(WarmStep, OnlyLaunchesOneGraphAndTheKernelForItsErrors) {
  using ::testing::ContainsRegex;
  using ::testing::Key;
  const auto calls = count_cuda_calls([&] { take_steps(100); });
  if (!calls) GTEST_SKIP() << "CUPTI is not available.";
  RecordProperty("calls", ::testing::PrintToString(*calls));
  EXPECT_THAT(*calls, ::testing::Contains(::testing::Pair(ContainsRegex("^cudaGraphLaunch"), 100)));
  EXPECT_THAT(*calls, ::testing::Contains(::testing::Pair(ContainsRegex("^cuLaunchKernel"), 100)));
  EXPECT_THAT(*calls,
              ::testing::Each(Key(ContainsRegex("^cu(da)?(GraphLaunch|LaunchKernel|KernelGetName|"
                                                "StreamIsCapturing|[GS]etDevice|Ctx[GS]et)"))));

  // The count does see what the step must not do.
  const auto others = count_cuda_calls([&] { values_of(floats(1)); }).value();
  EXPECT_THAT(others, ::testing::Contains(Key(ContainsRegex("^cuMemAlloc"))));
  EXPECT_THAT(others, ::testing::Contains(Key(ContainsRegex("^cuStreamSynchronize"))));
}

TEST_F(CallersStream, ARunKeepsItsPlaceAmongTheCallersWork) {
  const Program program = increment();
  const Array x = in_own_memory(floats(0));
  const Array y = in_own_memory(floats(0));
  const Array source = floats(5);
  const Array sink = floats(0);
  const auto copy = [&](const Array& target, const Array& from) {
    require(cudaMemcpyAsync(value_of(data_pointer(target, stream_)),
                            value_of(data_pointer(from, stream_)), from.type().num_bytes(),
                            cudaMemcpyDeviceToDevice, handle_));
  };
  const Gate gate(stream_, kDelay);
  copy(x, source);
  require_ok(program.run_into({x}, {y}, stream_));
  copy(sink, y);
  EXPECT_TRUE(is_identical(sink, floats(6)));
}

TEST_F(CallersStream, OneStreamWaitsForWhatAnotherWrites) {
  const Program first = increment();
  const Program second = increment();
  const Arrays arrays = {floats(1), floats(0), floats(0)};
  const Gate gate(stream_, kDelay);
  require_ok(first.run_into({arrays[0]}, {arrays[1]}, stream_));
  require_ok(second.run_into({arrays[1]}, {arrays[2]}));
  EXPECT_TRUE(is_identical(arrays[2], floats(3)));
}

TEST_F(CallersStream, MemoryIsNotReusedWhileAnotherStreamReadsIt) {
  const Program producer = increment();
  const Program consumer = increment();
  const Array result = floats(0);
  const Array later = floats(50);
  Arrays dropped = value_of(producer.run({floats(1)}));
  const void* address = value_of(data_pointer(dropped[0]));
  const Gate gate(stream_, kDelay);
  require_ok(consumer.run_into(dropped, {result}, stream_));
  dropped.clear();
  const Arrays reused = value_of(producer.run({later}));
  EXPECT_EQ(value_of(data_pointer(reused[0])), address);
  EXPECT_TRUE(is_identical({result, reused[0]}, {floats(3), floats(51)}));
}

TEST_F(CallersStream, AWaitForErrorsBlocksOnlyAfterARunThatChecksIndices) {
  const auto wait_if_checking = [&] {
    return internal::guarded([&] { internal::StreamAccess::state(stream_)->wait_if_checking(); });
  };
  const Program program = increment();
  const Arrays arrays = {floats(1), floats(0)};
  require_ok(program.run_into({arrays[0]}, {arrays[1]}, stream_));
  {
    const Gate gate(stream_, kForEver);
    require_ok(program.run_into({arrays[0]}, {arrays[1]}, stream_));
    require_ok(wait_if_checking());
    EXPECT_FALSE(gate.is_passed());
  }
  const auto look_up = jit([](const Tensor& x, const Tensor& ids) { return take(x, 0, ids); },
                           {.device = cuda(), .stream = stream_});
  require_ok(look_up(arrays[0], filled_array({i32, {1}}, 5000)).status());
  EXPECT_TRUE(fails_with(wait_if_checking(), {"but is 5000"}));
}

TEST_F(CallersStream, AnArrayOutlivesItsStream) {
  const Program program = increment();
  const Array x = floats(1);
  const Gate gate(stream_, kDelay);
  const Arrays y = value_of(program.run({x}, stream_));
  end_stream();
  EXPECT_TRUE(is_identical(value_of(program.run(y))[0], floats(3)));
}

TEST_F(CallersStream, TheLegacyDefaultStreamWorks) {
  const Stream legacy = value_of(Stream::wrap(cuda(), nullptr));
  const Model model;
  const Program program = value_of(
      compile(training_step(model), donating_state({.device = cuda(), .deterministic = true})));
  const StepBuffers actual(cuda(), model);
  const StepBuffers expected(cuda(), model);
  for (int step = 0; step < 3; ++step) {
    require_ok(program.run_into(actual.inputs, actual.outputs, legacy));
    require_ok(program.run_into(expected.inputs, expected.outputs, stream_));
  }
  EXPECT_TRUE(is_identical(actual.outputs, expected.outputs));
}

TEST_F(CallersStream, WhatWouldBreakTheContextIsRefused) {
  std::vector<float> host(4);
  EXPECT_TRUE(fails_with(wrap_memory({f32, {4}}, cuda(), host.data()).status(), {"give cpu()"}));
  const Array x = floats(1);
  EXPECT_FALSE(wrap_memory({f32, {int64_t{1} << 40}}, cuda(), value_of(data_pointer(x))).ok());
  EXPECT_TRUE(fails_with(Stream::wrap(cuda(), cudaStreamPerThread).status(), {"each thread"}));

  const Program program = increment();
  const Array y = floats(0);
  EXPECT_TRUE(fails_with(program.run_into({x}, {filled_array(x.type(), 0)}), {"on cuda:0"}));
  EXPECT_TRUE(fails_with(program.run({x}, value_of(Stream::create(cpu()))).status(), {"stream"}));
  require(cudaStreamBeginCapture(handle_, cudaStreamCaptureModeThreadLocal));
  EXPECT_TRUE(fails_with(program.run_into({x}, {y}, stream_), {"being captured"}));
  cudaGraph_t graph = nullptr;
  require(cudaStreamEndCapture(handle_, &graph));
  require(cudaGraphDestroy(graph));
  require_ok(program.run_into({x}, {y}, stream_));
  EXPECT_TRUE(is_identical(y, floats(2)));
}

}  // namespace
}  // namespace plait::test
