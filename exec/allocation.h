#pragma once

#include <cstddef>
#include <cstdint>
#include <new>

#include "plait/exec/memory.h"
#include "plait/graph/core/fail.h"

namespace plait::internal {

inline constexpr uintptr_t kAllocatorAlignment = 256;

// Null if the allocator has no memory left.
inline void* allocate_from(Allocator& allocator, Device device, size_t size) {
  void* data = nullptr;
  try {
    data = allocator.allocate(device, size);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
  if (reinterpret_cast<uintptr_t>(data) % kAllocatorAlignment == 0) return data;
  allocator.deallocate(device, data, size);
  fail("the Allocator gave an address that is not aligned to ", kAllocatorAlignment, " bytes.");
}

[[noreturn]] inline void fail_to_allocate(Device device, size_t size, const char* what) {
  fail_with(absl::StatusCode::kResourceExhausted, "allocating ", size, " bytes on ",
            to_string(device), " for ", what, ": the Allocator is out of memory.");
}

}  // namespace plait::internal
