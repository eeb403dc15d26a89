#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <mutex>
#include <optional>

#include "plait/exec/cuda/libraries/cufft/hermitian_copy.h"
#include "plait/exec/plan/ir/library_call.h"

namespace plait::internal::cuda {

// A transform on the current device. It keeps only constant tables there, so runs with workspaces
// of their own may overlap.
class FftPlan {
 public:
  explicit FftPlan(const Fft& call);

  size_t workspace_bytes() const { return copy_bytes_ + library_bytes_; }
  // All three addresses are aligned as buffers are. It leaves the input as it is. Thread-safe.
  void run(void* input, void* output, void* workspace, cudaStream_t stream) const;

 private:
  // Owns a cufftHandle.
  struct Handle {
    Handle();
    Handle(const Handle&) = delete;
    Handle& operator=(const Handle&) = delete;
    ~Handle();

    int device;
    int id = 0;
  };

  Fft call_;
  Handle handle_;
  std::optional<HermitianCopy> copy_;  // for a real result
  size_t copy_bytes_ = 0;
  size_t library_bytes_ = 0;
  mutable std::mutex mutex_;  // A handle holds its stream and workspace.
};

}  // namespace plait::internal::cuda
