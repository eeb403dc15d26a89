#include "plait/exec/cuda/memory.h"

#include <algorithm>
#include <set>
#include <utility>

#include "plait/graph/buffer.h"
#include "plait/graph/fail.h"

namespace plait::internal::cuda {
namespace {

// A loop that feeds outputs back holds two at a time.
constexpr size_t kMaxIdleBuffers = 3;

class DeviceBuffer final : public Buffer {
 public:
  DeviceBuffer(Context& context, DeviceMemory memory, std::weak_ptr<OutputPool> pool)
      : context_(context), memory_(std::move(memory)), pool_(std::move(pool)) {}
  ~DeviceBuffer() override {
    if (const std::shared_ptr<OutputPool> pool = pool_.lock()) pool->take_back(std::move(memory_));
  }

  void* data() const override { return memory_.get(); }
  Device device() const override { return plait::cuda(context_.index()); }
  void read(void* host, size_t size) const override { context_.download(host, data(), size); }
  void write(const void* host, size_t size) override { context_.upload(data(), host, size); }

 private:
  Context& context_;
  DeviceMemory memory_;
  std::weak_ptr<OutputPool> pool_;
};

struct LivePools {
  std::mutex mutex;
  std::set<OutputPool*> pools;
};

LivePools& live_pools() {
  static auto* const live = new LivePools;
  return *live;
}

}  // namespace

void FreeDeviceMemory::operator()(void* address) const {
  if (process_is_exiting()) return;
  const DeviceScope scope(context->index());
  ignore(cudaStreamSynchronize(context->stream()));
  ignore(cudaFree(address));
}

DeviceMemory allocate(const Context& context, size_t size, const char* what) {
  if (size == 0) return nullptr;
  const DeviceScope scope(context.index());
  void* address = nullptr;
  cudaError_t error = cudaMalloc(&address, size);
  if (error == cudaErrorMemoryAllocation) {
    ignore(error);
    OutputPool::trim_all(context);
    error = cudaMalloc(&address, size);
  }
  if (error != cudaSuccess) {
    check(error,
          absl::StrCat("allocating ", size, " bytes on cuda:", context.index(), " for ", what)
              .c_str());
  }
  return {address, FreeDeviceMemory{&context}};
}

Array upload_array(Context& context, const Array& host) {
  const size_t size = host.type().num_bytes();
  DeviceMemory memory = allocate(context, size, "an array");
  context.upload(memory.get(), data_of(host), size);
  return ArrayAccess::make(
      host.type(),
      std::make_shared<DeviceBuffer>(context, std::move(memory), std::weak_ptr<OutputPool>()));
}

OutputPool::OutputPool(Context& context, TensorType type)
    : context_(context), type_(std::move(type)) {
  idle_.reserve(kMaxIdleBuffers);  // So that `take_back` cannot throw.
  const std::lock_guard lock(live_pools().mutex);
  live_pools().pools.insert(this);
}

OutputPool::~OutputPool() {
  const std::lock_guard lock(live_pools().mutex);
  live_pools().pools.erase(this);
}

Array OutputPool::make_array() {
  DeviceMemory memory = take_idle();
  if (memory == nullptr) memory = allocate(context_, type_.num_bytes(), "an output");
  return ArrayAccess::make(
      type_, std::make_shared<DeviceBuffer>(context_, std::move(memory), weak_from_this()));
}

DeviceMemory OutputPool::take_idle() {
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) return nullptr;
  // The lowest address, so that the order in which arrays were dropped does not matter.
  std::swap(*std::ranges::min_element(idle_), idle_.back());
  DeviceMemory memory = std::move(idle_.back());
  idle_.pop_back();
  return memory;
}

void OutputPool::take_back(DeviceMemory memory) noexcept {
  const std::lock_guard lock(mutex_);
  if (memory != nullptr && idle_.size() < kMaxIdleBuffers) idle_.push_back(std::move(memory));
}

void OutputPool::trim_all(const Context& context) {
  const std::lock_guard lock(live_pools().mutex);
  for (OutputPool* pool : live_pools().pools) {
    if (&pool->context_ != &context) continue;
    const std::lock_guard pool_lock(pool->mutex_);
    pool->idle_.clear();
  }
}

}  // namespace plait::internal::cuda
