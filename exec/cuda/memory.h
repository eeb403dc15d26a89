// Device memory that Plait allocates.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "plait/exec/cuda/context.h"
#include "plait/exec/cuda/usage.h"
#include "plait/exec/memory.h"

namespace plait::internal::cuda {

// Its end waits for the work that `usage` knows of.
class DeviceMemory {
 public:
  DeviceMemory();
  DeviceMemory(DeviceMemory&&) noexcept;
  DeviceMemory& operator=(DeviceMemory&&) noexcept;
  ~DeviceMemory();

  explicit operator bool() const { return block_ != nullptr; }
  void* get() const;
  Usage& usage() const;

 private:
  friend DeviceMemory allocate(const Context& context, size_t size, const char* what,
                               const std::shared_ptr<Allocator>& allocator);
  struct Block;
  std::unique_ptr<Block> block_;
};

// Aligned to 256 bytes, and at null for size 0. `what` names the use in an error, as in "the
// arena".
DeviceMemory allocate(const Context& context, size_t size, const char* what,
                      const std::shared_ptr<Allocator>& allocator = nullptr);

// The memory for one output of a program, which comes back when the caller drops the Array.
// Addresses therefore recur, and so can CUDA graphs.
class OutputPool {
 public:
  OutputPool(const Context& context, size_t size, std::shared_ptr<Allocator> allocator);
  OutputPool(const OutputPool&) = delete;
  OutputPool& operator=(const OutputPool&) = delete;
  ~OutputPool();

  size_t size() const { return size_; }
  // Not initialised.
  DeviceMemory take();
  void take_back(DeviceMemory memory) noexcept;

  // Frees the idle memory of every pool on the device.
  static void trim_all(const Context& context);

 private:
  const Context& context_;
  size_t size_;
  std::shared_ptr<Allocator> allocator_;
  std::mutex mutex_;
  std::vector<DeviceMemory> idle_;
};

}  // namespace plait::internal::cuda
