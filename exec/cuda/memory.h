// Device memory, and the Arrays that hold it.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "plait/exec/cuda/context.h"
#include "plait/graph/array.h"

namespace plait::internal::cuda {

// Waits for queued work first, since that may still use the memory.
struct FreeDeviceMemory {
  const Context* context = nullptr;

  void operator()(void* address) const;
};
using DeviceMemory = std::unique_ptr<void, FreeDeviceMemory>;

// Aligned to 256 bytes, and null for size 0. `what` names the use in an error, as in "the arena".
DeviceMemory allocate(const Context& context, size_t size, const char* what);

// An array with a copy of `host`, which must be on the CPU.
Array upload_array(Context& context, const Array& host);

// Makes the arrays for one output of a program, and takes their memory back when the caller drops
// them. Addresses therefore recur, and so can CUDA graphs. Arrays may outlive their pool.
class OutputPool : public std::enable_shared_from_this<OutputPool> {
 public:
  // Use `make_shared`.
  OutputPool(Context& context, TensorType type);
  OutputPool(const OutputPool&) = delete;
  OutputPool& operator=(const OutputPool&) = delete;
  ~OutputPool();

  // Not initialised.
  Array make_array();
  void take_back(DeviceMemory memory) noexcept;

  // Frees the idle memory of every pool on the device.
  static void trim_all(const Context& context);

 private:
  DeviceMemory take_idle();

  Context& context_;
  TensorType type_;
  std::mutex mutex_;
  std::vector<DeviceMemory> idle_;
};

}  // namespace plait::internal::cuda
