#include "plait/exec/cuda/memory.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include "plait/exec/allocation.h"
#include "plait/graph/core/fail.h"

namespace plait::internal::cuda {
namespace {

// A loop that feeds outputs back holds two at a time.
constexpr size_t kMaxIdleBuffers = 3;

struct LivePools {
  std::mutex mutex;
  std::set<OutputPool*> pools;
};

LivePools& live_pools() {
  static auto* const live = new LivePools;
  return *live;
}

void* from_allocator(const Context& context, size_t size, const char* what, Allocator& allocator) {
  const Device device = plait::cuda(context.index());
  if (void* address = allocate_from(allocator, device, size)) return address;
  OutputPool::trim_all(context);
  if (void* address = allocate_from(allocator, device, size)) return address;
  fail_to_allocate(device, size, what);
}

void* from_cuda(const Context& context, size_t size, const char* what) {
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
  return address;
}

}  // namespace

struct DeviceMemory::Block {
  ~Block() {
    if (address == nullptr || process_is_exiting()) return;
    const DeviceScope scope(device.index);
    usage.finish();
    if (allocator == nullptr) {
      ignore(cudaFree(address));
    } else {
      allocator->deallocate(device, address, size);
    }
  }

  Device device;
  size_t size = 0;
  std::shared_ptr<Allocator> allocator;
  void* address = nullptr;
  Usage usage;
};

DeviceMemory::DeviceMemory() = default;
DeviceMemory::DeviceMemory(DeviceMemory&&) noexcept = default;
DeviceMemory& DeviceMemory::operator=(DeviceMemory&&) noexcept = default;
DeviceMemory::~DeviceMemory() = default;

void* DeviceMemory::get() const { return block_ == nullptr ? nullptr : block_->address; }
Usage& DeviceMemory::usage() const { return block_->usage; }

DeviceMemory allocate(const Context& context, size_t size, const char* what,
                      const std::shared_ptr<Allocator>& allocator) {
  DeviceMemory memory;
  memory.block_ = std::make_unique<DeviceMemory::Block>();
  DeviceMemory::Block& block = *memory.block_;
  block.device = plait::cuda(context.index());
  block.size = size;
  block.allocator = allocator;
  if (size == 0) return memory;
  const DeviceScope scope(context.index());
  block.address = allocator == nullptr ? from_cuda(context, size, what)
                                       : from_allocator(context, size, what, *allocator);
  return memory;
}

OutputPool::OutputPool(const Context& context, size_t size, std::shared_ptr<Allocator> allocator)
    : context_(context), size_(size), allocator_(std::move(allocator)) {
  idle_.reserve(kMaxIdleBuffers);  // So that `take_back` cannot throw.
  const std::lock_guard lock(live_pools().mutex);
  live_pools().pools.insert(this);
}

OutputPool::~OutputPool() {
  const std::lock_guard lock(live_pools().mutex);
  live_pools().pools.erase(this);
}

DeviceMemory OutputPool::take() {
  if (const std::lock_guard lock(mutex_); !idle_.empty()) {
    // The lowest address, so that the order in which arrays were dropped does not matter.
    std::swap(*std::ranges::min_element(idle_, {}, &DeviceMemory::get), idle_.back());
    DeviceMemory memory = std::move(idle_.back());
    idle_.pop_back();
    return memory;
  }
  return allocate(context_, size_, "an output", allocator_);
}

void OutputPool::take_back(DeviceMemory memory) noexcept {
  const std::lock_guard lock(mutex_);
  if (idle_.size() < kMaxIdleBuffers) idle_.push_back(std::move(memory));
}

void OutputPool::trim_all(const Context& context) {
  std::vector<DeviceMemory> freed;  // Freeing waits, so it comes after the locks are released.
  const std::lock_guard lock(live_pools().mutex);
  for (OutputPool* pool : live_pools().pools) {
    if (&pool->context_ != &context) continue;
    const std::lock_guard pool_lock(pool->mutex_);
    std::ranges::move(pool->idle_, std::back_inserter(freed));
    pool->idle_.clear();
  }
}

}  // namespace plait::internal::cuda
