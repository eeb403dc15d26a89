#include "plait/exec/cuda/backend.h"

#include <optional>
#include <tuple>
#include <utility>

#include "plait/exec/cuda/arrays.h"
#include "plait/exec/cuda/context.h"
#include "plait/exec/cuda/memory.h"
#include "plait/exec/cuda/runner.h"
#include "plait/graph/core/buffer.h"

namespace plait::internal::cuda {
namespace {

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(Context& context, const Graph& graph, const CompileOptions& options,
                 SharedMemory* shared)
      : context_(context) {
    const DeviceScope scope(context_.index());
    const BesideCaptures harmless;
    runner_ = std::make_unique<Runner>(context, graph, options, shared);
  }

  ~CudaExecutable() override {
    if (process_is_exiting()) {
      std::ignore = runner_.release();
      return;
    }
    const DeviceScope scope(context_.index());
    runner_.reset();
  }

  std::vector<Array> run(const std::vector<Array>& inputs) override { return run_on(inputs, {}); }

  std::vector<Array> run_on(const std::vector<Array>& inputs, const Stream& stream) override {
    return run_padded(inputs, runner_->compiled().plan.outputs, stream);
  }

  std::vector<Array> run_padded(const std::vector<Array>& inputs,
                                const std::vector<NamedType>& outputs,
                                const Stream& stream) override {
    const DeviceScope scope(context_.index());
    const auto turn = take_turn(stream);
    return runner_->run(inputs, outputs, context_.queue_of(stream));
  }

  void run_into(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
                const Stream& stream) override {
    const DeviceScope scope(context_.index());
    const auto turn = take_turn(stream);
    runner_->run_into(inputs, outputs, context_.queue_of(stream));
  }

  std::vector<StepTime> profile(const std::vector<Array>& inputs) override {
    const DeviceScope scope(context_.index());
    const auto turn = take_turn({});
    return runner_->profile(inputs);
  }

 private:
  std::optional<Turns::Turn> take_turn(const Stream& stream) {
    if (!runner_->compiled().calls_must_not_overlap) return std::nullopt;
    return std::optional<Turns::Turn>(std::in_place, context_.turns(),
                                      context_.queue_of(stream).stream());
  }

  Context& context_;
  std::unique_ptr<Runner> runner_;
};

}  // namespace

void open_device(int index) { examine_device(index); }

void wait_for_device(int index) { Context::of(index).wait(); }

Stream make_stream(int index, std::optional<void*> handle) {
  Context& context = Context::of(index);
  if (!handle) return context.make_stream({});
  auto* const stream = static_cast<cudaStream_t>(*handle);
  if (stream == cudaStreamPerThread) {
    fail("Stream::wrap: cudaStreamPerThread is another stream on each thread. Create a stream.");
  }
  const DeviceScope scope(index);
  const int device = device_of(stream, "Stream::wrap: examining the stream");
  if (device != index) {
    fail("Stream::wrap: the stream is on cuda:", device, ", not cuda:", index, ".");
  }
  return context.make_stream({.callers_stream = stream});
}

Array copy_to_device(const Array& array, int index, const Stream& stream,
                     const std::shared_ptr<Allocator>& allocator) {
  Context& context = Context::of(index);
  const Array host = on_host(array);
  const size_t size = host.type().num_bytes();
  DeviceMemory memory = allocate(context, size, "an array", allocator);
  Queue& queue = context.queue_of(stream);
  memory.usage().before_write(queue);
  queue.upload(memory.get(), data_of(host), size);
  return make_array(context, host.type(), std::move(memory));
}

Array borrow_memory(const TensorType& type, int index, void* data,
                    const std::shared_ptr<void>& owner, const Stream& stream) {
  return borrow_array(Context::of(index), type, data, owner, stream);
}

void lend_memory(const Array& array, const Stream& stream) {
  if (stream) {
    usage_of(array).before_write(Context::of(array.device().index).queue_of(stream));
  } else {
    wait_for(array);
  }
}

std::unique_ptr<Executable> make_executable(const Graph& graph, const CompileOptions& options,
                                            SharedMemory* shared) {
  return std::make_unique<CudaExecutable>(Context::of(options.device.index), graph, options,
                                          shared);
}

}  // namespace plait::internal::cuda
