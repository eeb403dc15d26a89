#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "plait/exec/memory.h"

namespace plait::test {

// Gives memory of the CPU or of cuda(0), filled with NaN.
class CountingAllocator final : public Allocator {
 public:
  static constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

  void* allocate(Device device, size_t size) override;
  void deallocate(Device device, void* data, size_t size) noexcept override;

  // It is out of memory after this many more allocations.
  void allow(int64_t allocations) { allowed_ = allocations; }

  int64_t calls() const { return calls_; }  // of either function
  int64_t bytes_in_use() const { return bytes_in_use_; }

 private:
  std::atomic<int64_t> allowed_ = kNoLimit;
  std::atomic<int64_t> calls_ = 0;
  std::atomic<int64_t> bytes_in_use_ = 0;
};

}  // namespace plait::test
