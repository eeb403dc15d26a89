#include "plait/exec/cuda/context.h"

#include <atomic>
#include <cstdlib>
#include <map>
#include <string>
#include <utility>

#include "plait/exec/cuda/libraries/nvrtc/nvrtc.h"
#include "plait/exec/cuda/libraries/platform.h"
#include "plait/exec/executable.h"
#include "plait/graph/core/fail.h"

namespace plait::internal::cuda {
namespace {

std::atomic<bool> exiting = false;

class CudaStream final : public StreamState {
 public:
  CudaStream(Context& context, std::shared_ptr<Queue> queue)
      : StreamState(plait::cuda(context.index())), context_(context), queue_(std::move(queue)) {}
  ~CudaStream() override { queue_->retire(); }

  Queue& queue() const { return *queue_; }
  void* handle() const override { return queue_->stream(); }
  void wait() override { context_.wait(*queue_); }
  void wait_if_checking() override {
    if (latest_run().is_good()) return;
    queue_->wait();
    context_.outcomes().report(latest_run());
  }

 private:
  Context& context_;
  std::shared_ptr<Queue> queue_;
};

// The runtime gives one error for a driver that is missing and for one that is too old.
void check_driver(const std::string& what) {
  int version = 0;
  ignore(cudaDriverGetVersion(&version));
  if (version == 0) {
    fail_with(absl::StatusCode::kFailedPrecondition, what,
              ": cannot load NVIDIA's driver (libcuda.so.1).");
  }
  if (version / 1000 < CUDART_VERSION / 1000) {
    fail_with(absl::StatusCode::kFailedPrecondition, what,
              ": NVIDIA's driver is too old: it supports CUDA ", version / 1000, ".",
              version % 1000 / 10, ", and this build needs ", CUDART_VERSION / 1000, ".0.");
  }
}

Target target_of(int index) {
  const int architecture = architecture_of(index);
  Target target = gpu_most_like(architecture);
  target.architecture = architecture;
  target.multiprocessors = device_attribute(cudaDevAttrMultiProcessorCount, index);
  target.shared_bytes = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, index);
  target.l2_bytes = device_attribute(cudaDevAttrL2CacheSize, index);
  return target;
}

}  // namespace

int device_attribute(cudaDeviceAttr name, int index) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, name, index), "describing the GPU");
  return value;
}

void examine_device(int index) {
  const std::string what = absl::StrCat("cannot use cuda:", index);
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaErrorInsufficientDriver) {
    ignore(error);
    check_driver(what);
  }
  check(error, what.c_str());
  if (index < 0 || index >= count) {
    fail(what, ": this process sees ", count, count == 1 ? " GPU." : " GPUs.");
  }
  if (const int architecture = architecture_of(index); architecture < kOldestArchitecture) {
    fail_with(absl::StatusCode::kFailedPrecondition, what, ": it is an sm_", architecture,
              ", and a build with CUDA ", CUDART_VERSION / 1000, " needs sm_", kOldestArchitecture,
              " or later.");
  }
  if (device_attribute(cudaDevAttrComputeMode, index) == cudaComputeModeProhibited) {
    fail_with(absl::StatusCode::kUnavailable, what, ": its compute mode is Prohibited.");
  }
}

Contents& latest_run() {
  thread_local Contents latest;
  return latest;
}

bool process_is_exiting() { return exiting; }

void watch_for_exit() {
  static_cast<void>(std::atexit([] { exiting = true; }));
}

Context& Context::of(int index) {
  static std::mutex mutex;
  static auto* const contexts = new std::map<int, Context*>;
  const std::lock_guard lock(mutex);
  if (const auto found = contexts->find(index); found != contexts->end()) return *found->second;
  return *contexts->emplace(index, new Context(index)).first->second;
}

Context::Context(int index) : index_(index) {
  examine_device(index);
  const DeviceScope scope(index);
  check(cudaSetDevice(index), absl::StrCat("cannot use cuda:", index).c_str());
  target_ = target_of(index);
  default_queue_ = std::make_shared<Queue>(index, Queue::Options{.is_default = true});
  watch_for_exit();
}

Stream Context::make_stream(const Queue::Options& options) {
  const DeviceScope scope(index_);
  const auto queue = std::make_shared<Queue>(index_, options);
  Stream stream = StreamAccess::make(std::make_shared<CudaStream>(*this, queue));
  const std::lock_guard lock(mutex_);
  std::erase_if(other_queues_, [](const std::weak_ptr<Queue>& other) { return other.expired(); });
  other_queues_.push_back(queue);
  return stream;
}

Queue& Context::queue_of(const Stream& stream) const {
  return stream ? static_cast<CudaStream*>(StreamAccess::state(stream))->queue() : *default_queue_;
}

void Context::wait(Queue& queue) {
  queue.wait();
  outcomes_.report(*queue.failures());
}

void Context::wait() {
  std::unique_lock lock(mutex_);
  const std::vector<std::weak_ptr<Queue>> others = other_queues_;
  lock.unlock();
  // All are finished first, so that an error ends no wait early and the others' errors stay.
  for (const std::weak_ptr<Queue>& other : others) {
    if (const std::shared_ptr<Queue> queue = other.lock()) queue->finish();
  }
  wait(*default_queue_);
  for (const std::weak_ptr<Queue>& other : others) {
    if (const std::shared_ptr<Queue> queue = other.lock()) wait(*queue);
  }
}

}  // namespace plait::internal::cuda
