#pragma once

#include <cuda_runtime_api.h>

#include <span>
#include <string>
#include <vector>

namespace plait::internal::cuda {

// NVRTC 13 knows nothing older, and generated code needs the atomic f64 sum of Pascal. A constant,
// so that choosing the default device does not load NVRTC.
inline constexpr int kOldestArchitecture = CUDART_VERSION >= 13000 ? 75 : 60;

struct CompileTarget {
  int architecture = 0;  // 90 for an H100
  bool is_ptx = false;   // which the driver compiles on, for that architecture or a later one

  bool operator==(const CompileTarget&) const = default;
};

// Those that the loaded NVRTC compiles for.
std::vector<int> known_architectures();

// A cubin if the GPU's architecture is known, and otherwise PTX for the latest one before it.
CompileTarget target_for(int architecture, std::span<const int> known);

// Compiles self-contained CUDA C++17 with IEEE arithmetic: no fast math and no implicit fused
// multiply-add. Results are kept in `DiskCache::for_kernels()`. Thread-safe, and needs neither a
// GPU nor a driver. An error carries the compiler's log.
std::string compile_module(const std::string& source, const CompileTarget& target);

inline std::string compile_cubin(const std::string& source, int architecture) {
  return compile_module(source, {architecture});
}

}  // namespace plait::internal::cuda
