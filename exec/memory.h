// Memory that the caller owns.
#pragma once

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "plait/exec/stream.h"
#include "plait/graph/core/array.h"
#include "plait/graph/core/device.h"

namespace plait {

// Gives a program its memory: see CompileOptions::allocator. Any thread may call it, and several at
// once. It must not call Plait.
class Allocator {
 public:
  virtual ~Allocator() = default;

  // Memory on `device` that is aligned to 256 bytes and that no queued work uses, or null if there
  // is none. `size` is not 0.
  virtual void* allocate(Device device, size_t size) = 0;
  // Plait's work on the memory is finished.
  virtual void deallocate(Device device, void* data, size_t size) noexcept = 0;
};

// An Array over dense row-major elements at `data`, without a copy. `owner` is released when the
// last Array that shares them is gone. Without one, keep the memory until the work on it is done.
//
// On CUDA with a `stream`, the memory follows that stream's order: Plait's work on it comes after
// what is queued there, and before whatever is queued after `owner` is released. Without a stream,
// the elements must be ready now, and the release of `owner` waits for Plait's work.
absl::StatusOr<Array> wrap_memory(const TensorType& type, Device device, void* data,
                                  std::shared_ptr<void> owner = nullptr, const Stream& stream = {});

// The address of the elements on `array.device()`, to read or write while you hold the Array.
//
// On CUDA with a `stream`, that stream waits for Plait's work on the array so far, and Plait's next
// use of the memory waits for that stream. Without one, this call waits, as reading the array does.
absl::StatusOr<void*> data_pointer(const Array& array, const Stream& stream = {});

}  // namespace plait
