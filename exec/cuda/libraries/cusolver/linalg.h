// A LinalgCall on cuSOLVER and cuBLAS.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "plait/exec/linalg/linalg_call.h"

namespace plait::internal::cuda {

class SolverSession;

struct LinalgPlan {
  size_t workspace_bytes = 0;
  std::function<void(std::span<void*> arguments, void* workspace, cudaStream_t stream)> launch;
  // Not if the routine waits for the device.
  bool capturable = true;
};

// For the current device. The calls of a program share `session`, which starts as null.
LinalgPlan plan_linalg(const LinalgCall& call, std::shared_ptr<SolverSession>& session);

}  // namespace plait::internal::cuda
