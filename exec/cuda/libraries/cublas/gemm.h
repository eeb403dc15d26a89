// Batched matrix products through cuBLASLt.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "plait/exec/cuda/libraries/vendor_faults.h"
#include "plait/exec/plan/ir/library_call.h"

namespace plait::internal::cuda {

struct GemmOptions {
  bool allow_tf32 = false;
  // Partial sums never meet in the result, only in the workspace.
  bool deterministic = false;

  // A number of bytes that divides each pointer later given to `run`. Fast kernels need 16.
  int64_t lhs_alignment = 256;
  int64_t rhs_alignment = 256;
  int64_t result_alignment = 256;

  // Whose faults to avoid, if not those of the current device and the loaded library.
  std::optional<Platform> platform = std::nullopt;
};

// A product and the kernel chosen for it, on the device that was current when it was made.
class GemmPlan {
 public:
  // Fails with kUnimplemented if cuBLASLt has no kernel for it, or only faulty ones.
  GemmPlan(const Gemm& gemm, const GemmOptions& options);

  size_t workspace_bytes() const;
  // That of the last launch, if the batch needs several.
  GemmKernel kernel() const;

  // `workspace` is 256-byte aligned, and may be null if none is needed. Thread-safe. Can be
  // captured in a CUDA graph after one ordinary run.
  void run(const void* lhs, const void* rhs, void* result, void* workspace, cudaStream_t stream,
           const void* bias = nullptr) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace plait::internal::cuda
