#pragma once

#include <cuda_runtime_api.h>

#include "plait/exec/cuda/branches.h"
#include "plait/exec/cuda/compiled_plan.h"
#include "plait/exec/plan/ir/walk.h"

namespace plait::internal::cuda {

// Puts the steps of a compiled plan on a stream.
class Launcher final : public Machine {
 public:
  // With `branches`, the stream is being captured.
  Launcher(CompiledPlan& compiled, void* workspace, void* error_record, cudaStream_t stream,
           const Branches* branches = nullptr)
      : compiled_(compiled),
        workspace_(workspace),
        error_record_(error_record),
        stream_(stream),
        branches_(branches) {}

  void run(const Step& step, std::span<void*> arguments) override;
  void copy(void* target, const void* source, size_t bytes) override;
  bool read_flag(const void* flag) override;
  void run_body(const Routine& body, const Frame& frame) override;

 private:
  void launch(const LoadedKernel& kernel, const Step& step, std::span<void*> arguments);

  CompiledPlan& compiled_;
  void* workspace_;
  void* error_record_;
  cudaStream_t stream_;
  const Branches* branches_;
};

}  // namespace plait::internal::cuda
