// The memory behind an Array, and the library's own access to it.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

#include "plait/graph/core/array.h"
#include "plait/graph/core/device.h"

namespace plait::internal {

// The defaults suit host memory.
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  virtual ~Buffer() = default;

  // An address on `device()`.
  virtual void* data() const = 0;
  virtual Device device() const { return cpu(); }
  virtual void read(void* host, size_t size) const;
  virtual void write(const void* host, size_t size);
  // The buffer that holds the memory, if this one only inherited it.
  virtual Buffer& origin() { return *this; }

 private:
  friend struct ArrayAccess;
  std::atomic<bool> spent_ = false;
};

struct ArrayAccess {
  static Array make(TensorType type, std::shared_ptr<Buffer> buffer) {
    return {std::move(type), std::move(buffer)};
  }
  // Fails on an Array that was moved from or spent.
  static Buffer& buffer(const Array& array);

  // Donation. A successor shares an array's memory, and stays valid when that array is spent.
  static Array successor(const Array& array);
  static void spend(const Array& array) { array.buffer_->spent_ = true; }
  static bool is_spent(const Array& array) { return array.buffer_ && array.buffer_->spent_; }
};

// Host memory that is not initialised.
std::shared_ptr<Buffer> allocate_host_buffer(size_t size);
Array allocate_host_array(const TensorType& type);

// A new array on the CPU that shares nothing with `array`.
Array copy_to_host(const Array& array);
// `array` itself if it is on the CPU, or else a copy there.
Array on_host(const Array& array);

inline void* data_of(const Array& array) { return ArrayAccess::buffer(array).data(); }

// Compares arrays on the CPU by type and bits.
bool same_bits(const Array& a, const Array& b);

}  // namespace plait::internal
