#include "plait/tests/embedding/host_allocations.h"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <new>
#include <utility>

namespace {

thread_local int64_t allocations = 0;
thread_local int64_t refused_allocation = -1;

void* allocate(size_t size, std::align_val_t alignment = {}) noexcept {
  if (allocations++ == refused_allocation) return nullptr;
  void* data = nullptr;
  const size_t boundary = std::max(static_cast<size_t>(alignment), alignof(std::max_align_t));
  return posix_memalign(&data, boundary, size) == 0 ? data : nullptr;
}

void* or_throw(void* data) { return data != nullptr ? data : throw std::bad_alloc(); }

}  // namespace

int64_t plait::test::host_allocations() { return allocations; }

void plait::test::refuse_host_allocation_after(int64_t count) {
  refused_allocation = allocations + count;
}

bool plait::test::stop_refusing_host_allocations() {
  return allocations > std::exchange(refused_allocation, -1);
}

// The forms for arrays call these, or with a sanitizer are its own for both new and delete.
void* operator new(size_t size) { return or_throw(allocate(size)); }
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept { return allocate(size); }
void* operator new(size_t size, std::align_val_t alignment) {
  return or_throw(allocate(size, alignment));
}
void* operator new(size_t size, std::align_val_t alignment,
                   const std::nothrow_t& /*tag*/) noexcept {
  return allocate(size, alignment);
}

void operator delete(void* data) noexcept { std::free(data); }
void operator delete(void* data, size_t /*size*/) noexcept { std::free(data); }
void operator delete(void* data, std::align_val_t /*alignment*/) noexcept { std::free(data); }
void operator delete(void* data, size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  std::free(data);
}
