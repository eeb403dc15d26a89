// CUDA C++ for a plan's kernels. It is only text, so every build can make it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "plait/exec/codegen/kernel_body.h"
#include "plait/exec/plan/ir/routine.h"

namespace plait::internal {

// The kernel is `extern "C"`. It takes a pointer for each of its step's arguments. If it checks
// indices, `long long* error` follows. On a bad index it sets error[1] to the index and error[0] to
// site + 1, if error[0] was 0 (by atomicCAS, so `error` must be device memory).
struct CudaLaunch {
  size_t module = 0;
  std::string name;
  uint32_t blocks = 1;
  uint32_t threads = 1;
  uint32_t shared_bytes = 0;  // dynamic
  // For its first arguments it takes a CUtensorMap in place of the pointer.
  std::vector<TensorMapShape> tensor_maps = {};
};

// A kernel that halts on an error takes that parameter too, and does nothing if error[0] is
// set.
inline bool takes_error_record(const Kernel& kernel) {
  return kernel.halts_on_error || kernel.checks_indices();
}

struct CudaSource {
  std::vector<std::string> modules;  // each compiles alone
  // By a step's id; empty if it is no kernel. Equal kernels share their code.
  std::vector<std::optional<CudaLaunch>> launches;
};

CudaSource generate_cuda_source(const Plan& plan);

}  // namespace plait::internal
