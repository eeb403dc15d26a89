#include "plait/tests/embedding/counting_allocator.h"

#include <cstring>
#include <new>

#ifdef PLAIT_TEST_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

namespace plait::test {
namespace {

constexpr std::align_val_t kAlignment{256};
constexpr int kNanByte = 0xff;

}  // namespace

void* CountingAllocator::allocate([[maybe_unused]] Device device, size_t size) {
  ++calls_;
  if (allowed_-- <= 0) return nullptr;
  bytes_in_use_ += static_cast<int64_t>(size);
#ifdef PLAIT_TEST_HAS_CUDA
  if (device.kind == Device::Kind::cuda) {
    void* data = nullptr;
    cudaMalloc(&data, size);
    cudaMemsetAsync(data, kNanByte, size, cudaStreamPerThread);
    cudaStreamSynchronize(cudaStreamPerThread);
    return data;
  }
#endif
  return std::memset(::operator new(size, kAlignment), kNanByte, size);
}

void CountingAllocator::deallocate([[maybe_unused]] Device device, void* data,
                                   size_t size) noexcept {
  ++calls_;
  bytes_in_use_ -= static_cast<int64_t>(size);
#ifdef PLAIT_TEST_HAS_CUDA
  if (device.kind == Device::Kind::cuda) {
    cudaFree(data);
    return;
  }
#endif
  ::operator delete(data, kAlignment);
}

}  // namespace plait::test
