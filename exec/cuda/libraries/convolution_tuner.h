#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "plait/exec/cuda/libraries/cudnn_engine.h"
#include "plait/exec/library_call.h"

namespace plait::internal::cuda {

// Runs the plans on scratch memory and returns the index of the fastest, or 0 if the device has no
// room to try. Empty if every plan fails to run.
std::optional<size_t> fastest_plan(cudnnHandle_t handle, const Convolution& convolution,
                                   std::span<const CudnnPlan> plans);

}  // namespace plait::internal::cuda
