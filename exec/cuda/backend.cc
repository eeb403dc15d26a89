#include "plait/exec/cuda/backend.h"

#include <tuple>

#include "plait/exec/cuda/context.h"
#include "plait/exec/cuda/memory.h"
#include "plait/exec/cuda/runner.h"
#include "plait/graph/buffer.h"

namespace plait::internal::cuda {
namespace {

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(Context& context, const Graph& graph, const CompileOptions& options)
      : device_index_(context.index()) {
    const DeviceScope scope(device_index_);
    runner_ = std::make_unique<Runner>(context, graph, options);
  }

  ~CudaExecutable() override {
    if (process_is_exiting()) {
      std::ignore = runner_.release();
      return;
    }
    const DeviceScope scope(device_index_);
    runner_.reset();
  }

  std::vector<Array> run(const std::vector<Array>& inputs) override {
    const DeviceScope scope(device_index_);
    return runner_->run(inputs);
  }

  std::vector<StepTime> profile(const std::vector<Array>& inputs) override {
    const DeviceScope scope(device_index_);
    return runner_->profile(inputs);
  }

 private:
  int device_index_;
  std::unique_ptr<Runner> runner_;
};

}  // namespace

void open_device(int index) { Context::of(index); }

void wait_for_device(int index) { Context::of(index).wait(); }

Array copy_to_device(const Array& array, int index) {
  return upload_array(Context::of(index), on_host(array));
}

std::unique_ptr<Executable> make_executable(const Graph& graph, const CompileOptions& options) {
  return std::make_unique<CudaExecutable>(Context::of(options.device.index), graph, options);
}

}  // namespace plait::internal::cuda
