// Convolutions and their two gradients through cuDNN's graph API.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "plait/exec/plan/ir/library_call.h"

struct cudnnContext;

namespace plait::internal::cuda {

struct CudnnPlan;

// A cuDNN handle on the device that was current when it was made. One thread may use it at a time,
// and it must outlive the plans made with it.
class Cudnn {
 public:
  Cudnn();

  cudnnContext* handle() const { return handle_.get(); }

 private:
  struct Destroy {
    void operator()(cudnnContext* handle) const;
  };
  std::unique_ptr<cudnnContext, Destroy> handle_;
};

struct ConvolutionOptions {
  bool allow_tf32 = false;
  // Times a few engines and keeps the fastest. The choice is kept beside the compiled kernels.
  // Without that, another process may choose an engine that sums in a different order.
  bool tune = true;
  // Takes the first engine that gives the same bits on every run, whatever `tune` says. Neither
  // timing nor the free memory sways the choice.
  bool deterministic = false;
  size_t max_workspace_bytes = size_t{1} << 30;

  auto operator<=>(const ConvolutionOptions&) const = default;
};

class ConvolutionPlan {
 public:
  // Empty if no engine with acceptable numerics and speed builds. Takes an engine whose result
  // varies from run to run only if there is no other, and never if `deterministic`. It always
  // checks an engine on scratch copies of the three tensors, so do not call it while this thread
  // captures a stream.
  static std::optional<ConvolutionPlan> make(Cudnn& cudnn, const Convolution& convolution,
                                             const ConvolutionOptions& options);

  size_t workspace_bytes() const;

  // Writes the tensor that `Convolution::computes` names and reads the other two. Pointers are
  // 256-byte aligned. Can be captured in a CUDA graph after one ordinary run.
  void run(Cudnn& cudnn, void* input, void* weight, void* output, void* workspace,
           cudaStream_t stream) const;

 private:
  explicit ConvolutionPlan(std::shared_ptr<const CudnnPlan> plan) : plan_(std::move(plan)) {}

  std::shared_ptr<const CudnnPlan> plan_;
};

}  // namespace plait::internal::cuda
