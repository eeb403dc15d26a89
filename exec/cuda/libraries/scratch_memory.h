#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>

#include "plait/exec/cuda/libraries/check.h"

namespace plait::internal::cuda {

// Device memory for trying a library's kernels. Null for 0 bytes.
inline std::shared_ptr<void> allocate_scratch(size_t bytes) {
  void* memory = nullptr;
  if (bytes > 0) check(cudaMalloc(&memory, bytes), "allocating memory to try a kernel");
  return {memory, cudaFree};
}

}  // namespace plait::internal::cuda
