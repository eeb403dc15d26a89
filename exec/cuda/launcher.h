#pragma once

#include <cuda_runtime_api.h>

#include "plait/exec/cuda/compiled_plan.h"
#include "plait/exec/cuda/context.h"
#include "plait/exec/plan/walk.h"

namespace plait::internal::cuda {

// Puts the steps of a compiled plan on a stream.
class Launcher final : public Machine {
 public:
  Launcher(const Context& context, CompiledPlan& compiled, void* workspace, int first_site,
           cudaStream_t stream)
      : context_(context),
        compiled_(compiled),
        workspace_(workspace),
        first_site_(first_site),
        stream_(stream) {}

  void run(const Step& step, std::span<void*> arguments) override;
  void copy(void* target, const void* source, size_t bytes) override;
  bool read_flag(const void* flag) override;

 private:
  void launch(const LoadedKernel& kernel, const Step& step, std::span<void*> arguments);

  const Context& context_;
  CompiledPlan& compiled_;
  void* workspace_;
  int first_site_;
  cudaStream_t stream_;
};

}  // namespace plait::internal::cuda
