#pragma once

#include <string>

namespace plait::internal::cuda {

// Compiles self-contained CUDA C++17 for a compute capability such as 90, with IEEE arithmetic: no
// fast math and no implicit fused multiply-add. Results are kept in `DiskCache::for_kernels()`.
// Thread-safe, and needs neither a GPU nor a driver. An error carries the compiler's log.
std::string compile_cubin(const std::string& source, int compute_capability);

}  // namespace plait::internal::cuda
