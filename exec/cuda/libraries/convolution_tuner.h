#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "plait/exec/cuda/libraries/cudnn_engine.h"
#include "plait/exec/library_call.h"

namespace plait::internal::cuda {

// Runs the plans on scratch memory. Returns the index of the fastest that can be captured and
// answers a `ConvolutionQuiz` correctly, if there is one.
std::optional<size_t> best_plan(cudnnHandle_t handle, const Convolution& convolution,
                                std::span<const CudnnPlan> plans);

}  // namespace plait::internal::cuda
