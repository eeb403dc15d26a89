// cuFFT overwrites the spectrum of a real signal, and leaves the result open if no real signal has
// that spectrum. So it gets a copy, in which the first and the middle column are replaced by their
// Hermitian parts. Those are all that the op reads of them.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "plait/exec/cuda/libraries/kernel_module.h"
#include "plait/exec/plan/ir/library_call.h"

namespace plait::internal::cuda {

class HermitianCopy {
 public:
  // On the current device.
  explicit HermitianCopy(const Fft& call);

  int64_t bytes() const { return bytes_; }
  void run(const void* spectrum, void* copy, cudaStream_t stream) const;

 private:
  Shape lengths_;  // always three
  int64_t count_;  // of complex numbers
  int64_t bytes_;
  KernelModule module_;
  cudaKernel_t kernel_;
};

}  // namespace plait::internal::cuda
